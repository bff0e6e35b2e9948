pir 2
// pass: expand-quant
// pass: dce
func @computed(%x: i8<0.047,5>[4,19]) {
  %swish = hard_swish %x : i8<0.031,-116>[4,19]
  %leaky = leaky_relu %x {alpha=0.17} : i8<0.029,-90>[4,19]
  %slopes = const i8<0.013,0>[4,1] [20,-35,0,127]
  %bent = prelu %x, %slopes : i8<0.053,-7>[4,19]
  return %swish, %leaky, %bent
}
// expect:
// func @computed(%x: i8[4,19] means <0.047,5>) {
//   %swish = cast %x {dtype=i32} : i32[4,19]
//   %0 = const i32[] [5]
//   %1 = sub %swish, %0 : i32[4,19] from swish
//   %2 = cast %1 {dtype=f32} : f32[4,19] from swish
//   %3 = const f32[] [63.82979]
//   %4 = add %2, %3 : f32[4,19] from swish
//   %5 = clamp %4 {min=0.0, max=127.65958} : f32[4,19] from swish
//   %6 = mul %2, %5 : f32[4,19] from swish
//   %7 = const f32[] [0.011876344]
//   %8 = mul %6, %7 : f32[4,19] from swish
//   %9 = round_to_int %8 {ties=even, zero_point=-116, dtype=i8} : i8[4,19] from swish
//   %leaky = cast %x {dtype=i32} : i32[4,19]
//   %10 = const i32[] [5]
//   %11 = sub %leaky, %10 : i32[4,19] from leaky
//   %12 = cast %11 {dtype=f32} : f32[4,19] from leaky
//   %13 = const f32[] [0.17]
//   %14 = prelu %12, %13 : f32[4,19] from leaky
//   %15 = const f32[] [1.6206896]
//   %16 = mul %14, %15 : f32[4,19] from leaky
//   %17 = round_to_int %16 {ties=even, zero_point=-90, dtype=i8} : i8[4,19] from leaky
//   %bent = cast %x {dtype=i32} : i32[4,19]
//   %18 = const i32[] [5]
//   %19 = sub %bent, %18 : i32[4,19] from bent
//   %20 = cast %19 {dtype=f32} : f32[4,19] from bent
//   %21 = const i8[4,1] [20,-35,0,127]
//   %22 = cast %21 {dtype=f32} : f32[4,1] from bent
//   %23 = const f32[] [0.013]
//   %24 = mul %22, %23 : f32[4,1] from bent
//   %25 = prelu %20, %24 : f32[4,19] from bent
//   %26 = const f32[] [0.8867924]
//   %27 = mul %25, %26 : f32[4,19] from bent
//   %28 = round_to_int %27 {ties=even, zero_point=-7, dtype=i8} : i8[4,19] from bent
//   return %9 as swish means <0.031,-116>, %17 as leaky means <0.029,-90>, %28 as bent means <0.053,-7>
// }
