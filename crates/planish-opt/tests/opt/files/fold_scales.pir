pir 2
// pass: expand-quant
// pass: fold-scales
// The lower bound of the ReLU6 is where the rounding saturates.
func @between_products(%q: i8<0.02,5>[4,2]) {
  %real = dequantize %q
  %w = const i8<axis=0,[0.011,0.023],[0,0]>[2,2] [100,-50,3,127]
  %weights = dequantize %w
  %b = const f32[2] [0.51,-0.27]
  %sums = dense %real, %weights, %b
  %relu6 = clamp %sums {min=0, max=6}
  %factors = const f32[2] [0.7,1.9]
  %scaled = mul %relu6, %factors
  %y = quantize %scaled : i8<0.043,-128>[4,2]
  return %y
}
// A falling line stays behind the clamp.
func @falling(%x: f32[4,2]) {
  %curve = tanh %x
  %relu = clamp %curve {min=0}
  %factors = const f32[2] [-0.7,1.9]
  %scaled = mul %relu, %factors
  %offsets = const f32[2] [0.3,-0.8]
  %moved = add %scaled, %offsets
  %y = quantize %moved : i8<0.11,3>[4,2]
  return %y
}
func @exact_bits_stay(%x: f32[2]) {
  %factors = const f32[2] [0.7,1.9]
  %scaled = mul %x, %factors
  %y = quantize %scaled : i8<0.1,0>[2]
  return %y
}
// expect:
// func @between_products(%q: i8[4,2] means <0.02,5>) {
//   %0 = const i8[2,2] [100,-50,3,127]
//   %sums = dense %q, %0 {input_zero_point=5} : i32[4,2]
//   %1 = cast %sums {dtype=f32} : f32[4,2] from sums
//   %2 = const f32[2] [0.0035813951,0.02032558]
//   %y = mul %1, %2 : f32[4,2]
//   %3 = const f32[2] [8.302325,-11.930233]
//   %4 = add %y, %3 : f32[4,2] from y
//   %5 = const f32[2] [97.674416,265.11627]
//   %6 = min %5, %4 : f32[4,2] from y
//   %7 = round_to_int %6 {ties=even, zero_point=-128, dtype=i8} : i8[4,2] from y
//   return %7 as y means <0.043,-128>
// }
// 
// func @falling(%x: f32[4,2]) {
//   %curve = tanh %x : f32[4,2]
//   %relu = clamp %curve {min=0.0} : f32[4,2]
//   %0 = const f32[2] [-6.363636,17.272726]
//   %y = mul %relu, %0 : f32[4,2]
//   %1 = const f32[2] [2.7272727,-7.2727275]
//   %2 = add %y, %1 : f32[4,2] from y
//   %3 = round_to_int %2 {ties=even, zero_point=3, dtype=i8} : i8[4,2] from y
//   return %3 as y means <0.11,3>
// }
// 
// func @exact_bits_stay(%x: f32[2]) {
//   %0 = const f32[2] [0.7,1.9]
//   %scaled = mul %x, %0 : f32[2]
//   %1 = const f32[] [10.0]
//   %y = mul %scaled, %1 : f32[2]
//   %2 = round_to_int %y {ties=even, dtype=i8} : i8[2] from y
//   return %2 as y means <0.1,0>
// }
