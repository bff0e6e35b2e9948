pir 1
// A layer moves into the loop only if its result is larger than its input, and nothing else reads that.
// pass: sink-into-loops
// pass: dce
// saves: memory
func @main(%x: f32[3,1,2]) {
  %w = const f32[3,2] [1,2,-3,4,0.5,6]
  %product = dense %x, %w
  %gates = clamp %product {min=0}
  %start = const i32[] [0]
  %zeros = const f32[1,3] [0, 0, 0]
  %turns, %same, %y = while %start, %gates, %zeros
    func @condition(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
      %end = const i32[] [3]
      %goes_on = less %i, %end
      return %goes_on
    }
    func @body(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
      %one = const i32[] [1]
      %next = add %i, %one
      %row = gather %rows, %i {axis=0}
      %more = add %sum, %row
      return %next, %rows, %more
    }
  return %y
}
func @shared(%x: f32[3,1,2]) {
  %w = const f32[3,2] [1,2,-3,4,0.5,6]
  %product = dense %x, %w
  %gates = clamp %product {min=0}
  %start = const i32[] [0]
  %zeros = const f32[1,3] [0, 0, 0]
  %turns, %same, %y = while %start, %gates, %zeros
    func @condition(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
      %end = const i32[] [3]
      %goes_on = less %i, %end
      return %goes_on
    }
    func @body(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
      %one = const i32[] [1]
      %next = add %i, %one
      %row = gather %rows, %i {axis=0}
      %more = add %sum, %row
      return %next, %rows, %more
    }
  return %y, %gates
}
func @narrow(%x: f32[3,1,2]) {
  %w = const f32[1,2] [1,2]
  %gates = dense %x, %w
  %start = const i32[] [0]
  %zeros = const f32[1,1] [0]
  %turns, %same, %y = while %start, %gates, %zeros
    func @condition(%i: i32[], %rows: f32[3,1,1], %sum: f32[1,1]) {
      %end = const i32[] [3]
      %goes_on = less %i, %end
      return %goes_on
    }
    func @body(%i: i32[], %rows: f32[3,1,1], %sum: f32[1,1]) {
      %one = const i32[] [1]
      %next = add %i, %one
      %row = gather %rows, %i {axis=0}
      %more = add %sum, %row
      return %next, %rows, %more
    }
  return %y
}
// expect:
// func @main(%x: f32[3,1,2]) {
//   %0 = const i32[] [0]
//   %1 = const f32[1,3] [0.0,0.0,0.0]
//   %turns, %2, %3 = while %0, %x, %1
//     func @condition(%i: i32[], %rows: f32[3,1,2], %sum: f32[1,3]) {
//       %0 = const i32[] [3]
//       %goes_on = less %i, %0 : bool[]
//       return %goes_on
//     }
//     func @body(%i: i32[], %rows: f32[3,1,2], %sum: f32[1,3]) {
//       %0 = const i32[] [1]
//       %next = add %i, %0 : i32[]
//       %row = gather %rows, %i : f32[1,2]
//       %1 = const f32[3,2] [1.0,2.0,-3.0,4.0,0.5,6.0]
//       %product = dense %row, %1 : f32[1,3]
//       %gates = clamp %product {min=0.0} : f32[1,3]
//       %more = add %sum, %gates : f32[1,3]
//       return %next, %rows, %more
//     } : i32[], f32[3,1,2], f32[1,3]
//   return %3 as y
// }
// 
// func @shared(%x: f32[3,1,2]) {
//   %0 = const f32[3,2] [1.0,2.0,-3.0,4.0,0.5,6.0]
//   %product = dense %x, %0 : f32[3,1,3]
//   %gates = clamp %product {min=0.0} : f32[3,1,3]
//   %1 = const i32[] [0]
//   %2 = const f32[1,3] [0.0,0.0,0.0]
//   %turns, %3, %4 = while %1, %gates, %2
//     func @condition(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
//       %0 = const i32[] [3]
//       %goes_on = less %i, %0 : bool[]
//       return %goes_on
//     }
//     func @body(%i: i32[], %rows: f32[3,1,3], %sum: f32[1,3]) {
//       %0 = const i32[] [1]
//       %next = add %i, %0 : i32[]
//       %row = gather %rows, %i : f32[1,3]
//       %more = add %sum, %row : f32[1,3]
//       return %next, %rows, %more
//     } : i32[], f32[3,1,3], f32[1,3]
//   return %4 as y, %gates
// }
// 
// func @narrow(%x: f32[3,1,2]) {
//   %0 = const f32[1,2] [1.0,2.0]
//   %gates = dense %x, %0 : f32[3,1,1]
//   %1 = const i32[] [0]
//   %2 = const f32[1,1] [0.0]
//   %turns, %3, %4 = while %1, %gates, %2
//     func @condition(%i: i32[], %rows: f32[3,1,1], %sum: f32[1,1]) {
//       %0 = const i32[] [3]
//       %goes_on = less %i, %0 : bool[]
//       return %goes_on
//     }
//     func @body(%i: i32[], %rows: f32[3,1,1], %sum: f32[1,1]) {
//       %0 = const i32[] [1]
//       %next = add %i, %0 : i32[]
//       %row = gather %rows, %i : f32[1,1]
//       %more = add %sum, %row : f32[1,1]
//       return %next, %rows, %more
//     } : i32[], f32[3,1,1], f32[1,1]
//   return %4 as y
// }
