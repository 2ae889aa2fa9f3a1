// Compares a result with the float64 reference.
#pragma once

#include "core/problem.h"

namespace tw::reference {

// The most that ‖out − ref‖ / ‖ref‖ may be, on random normal data.
double error_bound(DType dtype);
// The same for this problem's direction, and a solver of this family and precision.
double error_bound(const Problem& problem, std::string_view family, std::string_view precision);

// The norms of the difference and of the reference, over the values added so far.
class Deviation {
 public:
  // Values that are not finite must agree exactly, or the error is infinite.
  void add(double value, double expected);
  // For a value that was stored as `dtype`. If that is narrow, its saturation and this much of its
  // last place are no error, since they would hide any other.
  void add_rounded(DType dtype, double value, double expected, double places = 0.5);
  double relative() const;
  double largest() const { return largest_; }  // Of the differences that are finite.
  Index count() const { return count_; }

 private:
  double difference_ = 0, reference_ = 0, largest_ = 0;
  Index count_ = 0;
};

// The bounds are for results large enough to average over.
constexpr Index kEnoughValues = 64;

struct Comparison {
  Deviation output, second;  // The second is of another magnitude, such as the LSE or scales.
  bool sampled = false;

  double error() const;
};

// Adds every output if that takes no more than `multiply_adds`. Otherwise adds a sample: the
// corners, points on each face, and points inside.
void compare(const Problem& problem, const Buffers& data, double multiply_adds, Comparison& result);

// What the smallest sample takes, however few are asked for.
double least_multiply_adds(const Problem& problem);

}  // namespace tw::reference
