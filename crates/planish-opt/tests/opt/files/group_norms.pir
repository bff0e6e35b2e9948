pir 2
// pass: group-norms
// pass: move-reshapes
// pass: sink-transposes
// floats: close
func @main(%x: f32[n,h,5,6]) {
  %first = transpose %x {perm=[0,3,1,2]}
  %rows = reshape %first {shape=[n,2,15*h]}
  %norm = layer_norm %rows {epsilon=1e-5}
  %gated = silu %norm
  %picture = reshape %gated {shape=[n,6,h,5]}
  %scale = const f32[6,1,1] [1.0,2.0,3.0,4.0,5.0,6.0]
  %scaled = mul %picture, %scale
  %last = transpose %scaled {perm=[0,2,3,1]}
  return %last
}

// Neither of these has whole channels in each row.
func @stays(%x: f32[1,4,2,6]) {
  %first = transpose %x {perm=[0,3,1,2]}
  %quarters = reshape %first {shape=[1,4,12]}
  %a = layer_norm %quarters {epsilon=1e-5}
  %turned = transpose %x {perm=[0,2,3,1]}
  %halves = reshape %turned {shape=[1,2,24]}
  %b = layer_norm %halves {epsilon=1e-5}
  return %a, %b
}
// expect:
// func @main(%x: f32[n,h,5,6]) {
//   %norm = reduce_mean %x {axes=[2], keep_dims=true} : f32[n,h,1,6]
//   %0 = reduce_mean %norm {axes=[1], keep_dims=true} : f32[n,1,1,6] from norm
//   %1 = reshape %0 {shape=[n,2,3]} : f32[n,2,3] from norm
//   %2 = reduce_mean %1 {axes=[2], keep_dims=true} : f32[n,2,1] from norm
//   %3 = broadcast %2 {shape=[n,2,3]} : f32[n,2,3] from norm
//   %4 = reshape %3 {shape=[n,1,1,6]} : f32[n,1,1,6] from norm
//   %5 = sub %4, %x : f32[n,h,5,6] from norm
//   %6 = mul %5, %5 : f32[n,h,5,6] from norm
//   %7 = reduce_mean %6 {axes=[2], keep_dims=true} : f32[n,h,1,6] from norm
//   %8 = reduce_mean %7 {axes=[1], keep_dims=true} : f32[n,1,1,6] from norm
//   %9 = reshape %8 {shape=[n,2,3]} : f32[n,2,3] from norm
//   %10 = reduce_mean %9 {axes=[2], keep_dims=true} : f32[n,2,1] from norm
//   %11 = broadcast %10 {shape=[n,2,3]} : f32[n,2,3] from norm
//   %12 = const f32[] [1e-5]
//   %13 = add %11, %12 : f32[n,2,3] from norm
//   %14 = rsqrt %13 : f32[n,2,3] from norm
//   %15 = reshape %14 {shape=[n,1,1,6]} : f32[n,1,1,6] from norm
//   %16 = sub %x, %4 : f32[n,h,5,6] from norm
//   %17 = mul %16, %15 : f32[n,h,5,6] from norm
//   %gated = silu %17 : f32[n,h,5,6]
//   %18 = const f32[6] [1.0,2.0,3.0,4.0,5.0,6.0]
//   %scaled = mul %gated, %18 : f32[n,h,5,6]
//   return %scaled as last
// }
// 
// func @stays(%x: f32[1,4,2,6]) {
//   %first = transpose %x {perm=[0,3,1,2]} : f32[1,6,4,2]
//   %quarters = reshape %first {shape=[1,4,12]} : f32[1,4,12]
//   %a = layer_norm %quarters {epsilon=1e-5} : f32[1,4,12]
//   %turned = transpose %x {perm=[0,2,3,1]} : f32[1,2,6,4]
//   %halves = reshape %turned {shape=[1,2,24]} : f32[1,2,24]
//   %b = layer_norm %halves {epsilon=1e-5} : f32[1,2,24]
//   return %a, %b
// }
