\ x0 is "take[0]"
\ x1 is "take[1]"
\ x2 is "take[2]"
\ x3 is "take[3]"
\ x4 is "k.b0"
\ x5 is "k.b1"
\ x6 is "k.b2"
\ x7 is "day=Mon"
\ x8 is "day=Tue"
\ x9 is "day=Wed"
\ x10 is "slack:0[0].b1"
\ x11 is "slack:0[0].b2"
\ x12 is "slack:0[0].b3"
\ x13 is "product:0"
Minimize
 obj:
 - 49.5 x0
 + 3.0 x1
 - 73.75 x2
 + 82.75 x3
 - 3.5 x4
 - 5.0 x5
 - 5.0 x6
 - 0.5 x7
 - 1.0 x8
 - 0.5 x9
 + 81.75 x10
 + 272.5 x11
 + 27.25 x12
 + 6.046875 x13
 + [
 + 440.03125 x1 * x0
 + 218.0 x2 * x0
 + 272.5 x2 * x1
 + 545.0 x3 * x0
 + 763.0 x3 * x1
 + 327.0 x3 * x2
 + 8.0 x5 * x4
 + 8.0 x6 * x4
 + 16.0 x6 * x5
 + 2.0 x8 * x7
 + 2.0 x9 * x7
 + 2.0 x9 * x8
 - 218.0 x10 * x0
 - 327.0 x10 * x1
 - 109.0 x10 * x2
 - 436.0 x10 * x3
 - 436.0 x11 * x0
 - 654.0 x11 * x1
 - 218.0 x11 * x2
 - 872.0 x11 * x3
 + 436.0 x11 * x10
 - 109.0 x12 * x0
 - 163.5 x12 * x1
 - 54.5 x12 * x2
 - 218.0 x12 * x3
 + 109.0 x12 * x10
 + 218.0 x12 * x11
 - 8.0625 x13 * x0
 - 8.0625 x13 * x1
 + 4.0 x13 * x3
 ] / 2
 + 115.0625 
Subject To
Binary
x0
x1
x2
x3
x4
x5
x6
x7
x8
x9
x10
x11
x12
x13
End
