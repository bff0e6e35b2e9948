pir 2
// Small weights stay integers, and a pad and a transpose move the stored values.
// pass: fold-constants
// pass: narrow-weights
// pass: expand-quant
// pass: dce
// floats: close
func @moved(%x: f32[n,2,2,3]) {
  %q = quantize %x : i8<0.03125,-3>[n,2,2,3]
  %real = dequantize %q
  %last = transpose %real {perm=[0,2,3,1]}
  %padded = pad %last {pads=[[0,0],[1,0],[0,0],[0,0]]}
  %w = const i8<axis=0,[0.01,0.02],[0,0]>[2,1,2,2] [100,-50,3,127,-127,8,0,64]
  %weights = dequantize %w
  %b = const f32[2] [0.5,-0.25]
  %y = conv %padded, %weights, %b {padding=same}
  %wide = conv_transpose %last, %weights {strides=[1,2]}
  return %y, %wide
}
func @unsigned(%q: u8<0.1,200>[3,2]) {
  %real = dequantize %q
  %w = const u8<0.01,7>[2,2] [255,0,7,30]
  %weights = dequantize %w
  %y = dense %real, %weights
  return %y
}
// A pad of ones has no stored value.
func @stays_float(%q: i8<0.3,0>[1,1]) {
  %real = dequantize %q
  %padded = pad %real {pads=[[0,0],[0,1]], value=1.0}
  %w = const i8<0.5,0>[1,2] [3,4]
  %weights = dequantize %w
  %y = dense %padded, %weights
  return %y
}
// expect:
// func @moved(%x: f32[n,2,2,3]) {
//   %0 = const f32[] [32.0]
//   %q = mul %x, %0 : f32[n,2,2,3]
//   %1 = round_to_int %q {ties=even, zero_point=-3, dtype=i8} : i8[n,2,2,3] from q
//   %y = transpose %1 {perm=[0,2,3,1]} : i8[n,2,3,2]
//   %2 = pad %y {pads=[[0,0],[1,0],[0,0],[0,0]], value=-3.0} : i8[n,3,3,2] from y
//   %3 = const i8[2,1,2,2] [100,-50,3,127,-127,8,0,64]
//   %4 = conv %2, %3 {padding=same, input_zero_point=-3} : i32[n,3,3,2] from y
//   %5 = cast %4 {dtype=f32} : f32[n,3,3,2] from y
//   %6 = const f32[2] [0.0003125,0.000625]
//   %7 = mul %5, %6 : f32[n,3,3,2] from y
//   %8 = const f32[2] [0.5,-0.25]
//   %9 = add %7, %8 : f32[n,3,3,2] from y
//   %wide = transpose %1 {perm=[0,2,3,1]} : i8[n,2,3,2]
//   %10 = conv_transpose %wide, %3 {strides=[1,2], input_zero_point=-3} : i32[n,2,6,2] from wide
//   %11 = cast %10 {dtype=f32} : f32[n,2,6,2] from wide
//   %12 = const f32[2] [0.0003125,0.000625]
//   %13 = mul %11, %12 : f32[n,2,6,2] from wide
//   return %9 as y, %13 as wide
// }
// 
// func @unsigned(%q: u8[3,2] means <0.1,200>) {
//   %0 = const u8[2,2] [255,0,7,30]
//   %y = cast %0 {dtype=i32} : i32[2,2]
//   %1 = const i32[] [7]
//   %2 = sub %y, %1 : i32[2,2] from y
//   %3 = cast %2 {dtype=i16} : i16[2,2] from y
//   %4 = dense %q, %3 {input_zero_point=200} : i32[3,2] from y
//   %5 = cast %4 {dtype=f32} : f32[3,2] from y
//   %6 = const f32[2] [0.001,0.001]
//   %7 = mul %5, %6 : f32[3,2] from y
//   return %7 as y
// }
// 
// func @stays_float(%q: i8[1,1] means <0.3,0>) {
//   %real = cast %q {dtype=f32} : f32[1,1]
//   %0 = const f32[] [0.3]
//   %1 = mul %real, %0 : f32[1,1] from real
//   %padded = pad %1 {pads=[[0,0],[0,1]], value=1.0} : f32[1,2]
//   %2 = const i8[1,2] [3,4]
//   %weights = cast %2 {dtype=f32} : f32[1,2]
//   %3 = const f32[] [0.5]
//   %4 = mul %weights, %3 : f32[1,2] from weights
//   %y = dense %padded, %4 : f32[1,1]
//   return %y
// }
