pir 1
// The second transpose stays: its scale has an axis.
// pass: hoist-transposes
// pass: dce
// saves: memory
func @main(%x: f32[1,2,3,4]) {
  %step = const f32[] [0.25]
  %steps = div %x, %step
  %rounded = round_to_int %steps {ties=away, zero_point=3, dtype=i8}
  %y = transpose %rounded {perm=[0,2,3,1]}
  %gains = const f32[4] [1,2,3,4]
  %scaled = mul %x, %gains
  %z = transpose %scaled {perm=[0,2,3,1]}
  return %y, %z
}
// expect:
// func @main(%x: f32[1,2,3,4]) {
//   %y = transpose %x {perm=[0,2,3,1]} : f32[1,3,4,2]
//   %0 = const f32[] [0.25]
//   %steps = div %y, %0 : f32[1,3,4,2]
//   %rounded = round_to_int %steps {ties=away, zero_point=3, dtype=i8} : i8[1,3,4,2]
//   %1 = const f32[4] [1.0,2.0,3.0,4.0]
//   %scaled = mul %x, %1 : f32[1,2,3,4]
//   %z = transpose %scaled {perm=[0,2,3,1]} : f32[1,3,4,2]
//   return %rounded as y, %z
// }
