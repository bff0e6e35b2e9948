pir 1
// pass: legalize
// pass: hoist-activations
// floats: close
func @main(%x: f32[1,2,3,1]) {
  %w = const f32[2,2,2,1] [1.0,-2.0,3.0,0.5,2.0,-1.0,1.0,3.0]
  %up = conv_transpose %x, %w {strides=[2,2]}
  %relu = clamp %up {min=0.0}
  %two = const f32[] [2.0]
  %doubled = mul %relu, %two
  %slopes = const f32[2] [1.0,2.0]
  %scaled = mul %doubled, %slopes
  return %scaled
}
// The factors belong to an axis that the transpose moves.
func @stays(%x: f32[2,2]) {
  %curve = tanh %x
  %turned = transpose %curve {perm=[1,0]}
  %factors = const f32[2] [1.0,2.0]
  %y = mul %turned, %factors
  return %y
}
// expect:
// func @main(%x: f32[1,2,3,1]) {
//   %0 = const f32[8,1,1,1] [1.0,2.0,-2.0,-1.0,3.0,1.0,0.5,3.0]
//   %up = conv %x, %0 : f32[1,2,3,8]
//   %relu = clamp %up {min=0.0} : f32[1,2,3,8]
//   %1 = const f32[] [2.0]
//   %doubled = mul %relu, %1 : f32[1,2,3,8]
//   %2 = const f32[8] [1.0,2.0,1.0,2.0,1.0,2.0,1.0,2.0]
//   %scaled = mul %doubled, %2 : f32[1,2,3,8]
//   %3 = reshape %scaled {shape=[1,2,3,1,2,2,2]} : f32[1,2,3,1,2,2,2] from up
//   %4 = transpose %3 {perm=[0,1,4,2,5,3,6]} : f32[1,2,2,3,2,1,2] from up
//   %5 = reshape %4 {shape=[1,4,6,2]} : f32[1,4,6,2] from up
//   return %5 as scaled
// }
// 
// func @stays(%x: f32[2,2]) {
//   %curve = tanh %x : f32[2,2]
//   %turned = transpose %curve {perm=[1,0]} : f32[2,2]
//   %0 = const f32[2] [1.0,2.0]
//   %y = mul %turned, %0 : f32[2,2]
//   return %y
// }
