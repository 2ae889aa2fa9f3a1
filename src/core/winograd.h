// The one generator of Winograd's transforms, for the CPU and the GPU.
//
// F(m, r) gives m outputs of a filter of r taps from a tile of n = m + r − 1 inputs:
//
//   outputs = evaluation(n, m)ᵀ · (evaluation(n, r) · taps ⊙ interpolation(n) · inputs)
//
// The weight gradient F(r, m) is the same with the taps and the outputs exchanged.
#pragma once

#include "core/index.h"

namespace tw::winograd {

constexpr int kSmallTile = 4, kLargeTile = 6;

struct Matrix {
  int rows = 0, columns = 0;
  float at[kLargeTile][kLargeTile] = {};
};

// A tile's finite points. The last point of every tile is infinity. These five have less than half
// the error of the usual 0, ±1, ±2.
TW_INLINE constexpr double point(int tile, int i) {
  const double size = tile == kSmallTile ? 1 : i < 3 ? 0.625 : 1.5;
  return i == 0 ? 0 : i % 2 == 1 ? size : -size;
}

// Takes a polynomial of `length` coefficients to its values at the points.
TW_INLINE constexpr Matrix evaluation(int tile, int length) {
  Matrix values{tile, length};
  for (int i = 0; i < tile - 1; ++i) {
    double power = 1;
    for (int j = 0; j < length; ++j, power *= point(tile, i)) {
      values.at[i][j] = static_cast<float>(power);
    }
  }
  values.at[tile - 1][length - 1] = 1;
  return values;
}

// Row i holds the coefficients of the Lagrange polynomial of point i.
TW_INLINE constexpr Matrix interpolation(int tile) {
  Matrix lagrange{tile, tile};
  for (int i = 0; i < tile; ++i) {
    double row[kLargeTile] = {1};
    for (int other = 0; other < tile - 1; ++other) {
      if (other == i) continue;
      const double root = point(tile, other), scale = i < tile - 1 ? point(tile, i) - root : 1;
      for (int j = tile - 1; j >= 0; --j) {
        row[j] = ((j > 0 ? row[j - 1] : 0) - root * row[j]) / scale;
      }
    }
    for (int j = 0; j < tile; ++j) lagrange.at[i][j] = static_cast<float>(row[j]);
  }
  return lagrange;
}

TW_INLINE constexpr Matrix transposed(const Matrix& matrix) {
  Matrix other{matrix.columns, matrix.rows};
  for (int i = 0; i < matrix.rows; ++i) {
    for (int j = 0; j < matrix.columns; ++j) other.at[j][i] = matrix.at[i][j];
  }
  return other;
}

}  // namespace tw::winograd
