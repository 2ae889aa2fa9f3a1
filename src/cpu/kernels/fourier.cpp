// The FFT's maps: a real transform of each lane, through a complex one of half the size.
//
// Bins 0 and points / 2 are real, and are products 0 and 1. Each other bin k takes three real
// products, from place 3k − 1 on, by Karatsuba's rule: evaluation gives (re, im, re + im), and
// interpolation (re − im, −re − im, im) with the whole transform's scale.
#include "cpu/kernels/transform.h"

namespace tw::cpu::TW_ISA {
namespace {

TW_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
TW_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
TW_INLINE Complex conjugate(Complex a) { return {a.re, -a.im}; }
TW_INLINE Complex times_minus_i(Complex a) { return {a.im, -a.re}; }
TW_INLINE Complex swapped(Complex a) { return {a.im, a.re}; }

// a · e^(−2πik / points)
TW_INLINE Complex turned(Complex a, const FourierTables& tables, Index k) {
  const float cosine = tables.cosines[k], sine = tables.sines[k];
  return {a.re * cosine + a.im * sine, a.im * cosine - a.re * sine};
}

TW_INLINE void butterfly(Complex* x, Index apart, Complex a, Complex b, Complex c, Complex d) {
  const Complex even = a + b, odd = a - b, sum = c + d, difference = times_minus_i(c - d);
  x[0] = even + sum;
  x[apart] = odd + difference;
  x[2 * apart] = even - sum;
  x[3 * apart] = odd - difference;
}

// The FFT of points / 2 values. value(i) gives the one whose index is i with its bits reversed.
template <class Value>
TW_INLINE void complex_fft(const AxisMap& map, const Value& value) {
  const FourierTables& tables = *map.tables;
  Complex* values = map.values;
  const Index size = map.points / 2;
  Index done = __builtin_ctzll(size) % 2 == 0 ? 4 : 2;
  for (Index i = 0; i < size && done == 4; i += 4) {
    butterfly(values + i, 1, value(i), value(i + 1), value(i + 2), value(i + 3));
  }
  for (Index i = 0; i < size && done == 2; i += 2) {
    const Complex a = value(i), b = value(i + 1);
    values[i] = a + b;
    values[i + 1] = a - b;
  }
  for (Index turn = map.points / (4 * done); done < size; done *= 4, turn /= 4) {
    for (Complex* x = values; x < values + size; x += 3 * done) {
      for (Index k = 0; k < done * turn; k += turn, ++x) {
        butterfly(x, done, x[0], turned(x[done], tables, 2 * k), turned(x[2 * done], tables, k),
                  turned(x[3 * done], tables, 3 * k));
      }
    }
  }
}

// Both maps give twice the bins, and the transposed one counts each complex bin twice, as
// Parseval's sum does.
template <Map Which>
TW_INLINE void to_products(const AxisMap& map, const float* from, Index from_step, float* to,
                           Index to_step) {
  const Index half = map.points / 2, length = map.inputs;
  const std::int32_t* reversed = map.tables->reversed;
  const auto sample = [&](Index i) TW_INLINE_LAMBDA {
    return Which == Map::kInterpolate || i < length ? load(from + i * from_step) : Vec{};
  };
  complex_fft(map, [&](Index i) TW_INLINE_LAMBDA {
    return Complex{sample(Index{2} * reversed[i]), sample(Index{2} * reversed[i] + 1)};
  });

  const float scale = Which == Map::kInterpolate ? 0.25F / static_cast<float>(map.points) : 1;
  const auto write = [&](Index k, Complex bin) TW_INLINE_LAMBDA {
    const Vec re = bin.re * scale, im = bin.im * scale;
    float* products = to + (3 * k - 1) * to_step;
    store(products, Which == Map::kInterpolate ? re - im : re);
    store(products + to_step, Which == Map::kInterpolate ? -re - im : im);
    store(products + 2 * to_step, Which == Map::kInterpolate ? im : re + im);
  };
  const Complex* z = map.values;
  store(to, (z[0].re + z[0].im) * (2 * scale));
  store(to + to_step, (z[0].re - z[0].im) * (2 * scale));
  for (Index k = 1; k <= half / 2; ++k) {
    const Complex mirror = conjugate(z[half - k]), even = z[k] + mirror;
    const Complex odd = turned(times_minus_i(z[k] - mirror), *map.tables, k);
    write(k, even + odd);
    write(half - k, conjugate(even - odd));
  }
}

// With real and imaginary parts exchanged on both sides, the forward FFT is the inverse.
TW_INLINE void from_products(const AxisMap& map, const float* from, Index from_step, float* to,
                             Index to_step) {
  const Index half = map.points / 2, length = map.outputs;
  const std::int32_t* reversed = map.tables->reversed;
  Complex* z = map.values;
  const auto bin = [&](Index k) TW_INLINE_LAMBDA {
    const float* products = from + (3 * k - 1) * from_step;
    const Vec both = load(products + 2 * from_step);
    return Complex{load(products) + both, load(products + from_step) + both};
  };
  z[0] = {load(from) - load(from + from_step), load(from) + load(from + from_step)};
  for (Index k = 1; k <= half / 2; ++k) {
    const Complex own = bin(k), mirror = conjugate(bin(half - k)), even = own + mirror;
    const Complex odd = conjugate(turned(conjugate(own - mirror), *map.tables, k));
    z[reversed[k]] = swapped(even - times_minus_i(odd));
    z[reversed[half - k]] = swapped(conjugate(even) - times_minus_i(conjugate(odd)));
  }
  complex_fft(map, [&](Index i) TW_INLINE_LAMBDA { return z[i]; });
  for (Index i = 0; i < length; i += 2) {
    store(to + i * to_step, z[i / 2].im);
    if (i + 1 < length) store(to + (i + 1) * to_step, z[i / 2].re);
  }
}

template <Map Which>
void apply_fourier(const AxisMap& given, const Walk& walk) {
  const AxisMap map = given;
  for (Index i = 0; i < walk.count; ++i) {
    for (Index lane = 0; lane < kLine; lane += kLanes) {
      const float* from = walk.from + i * walk.from_next + lane;
      float* to = walk.to + i * walk.to_next + lane;
      if constexpr (Which == Map::kEvaluateTransposed) {
        from_products(map, from, walk.from_step, to, walk.to_step);
      } else {
        to_products<Which>(map, from, walk.from_step, to, walk.to_step);
      }
    }
  }
}

}  // namespace

void FourierTables::fill(Index points) {
  constexpr double kTurn = 6.283185307179586;
  const Index quarter = points / 4;
  for (Index k = 0; k < points; ++k) {
    const double angle = kTurn * static_cast<double>(k) / static_cast<double>(points);
    cosines[k] = k < quarter ? static_cast<float>(__builtin_cos(angle)) : -sines[k - quarter];
    sines[k] = k < quarter ? static_cast<float>(__builtin_sin(angle)) : cosines[k - quarter];
  }
  reversed[0] = 0;
  for (Index i = 1; i < points / 2; ++i) {
    reversed[i] = std::int32_t(reversed[i / 2] / 2 + i % 2 * quarter);
  }
}

AxisMap fourier_map(Map map, Index points, Index length, const FourierTables& tables,
                    Complex* values) {
  const Index products = Transforms{true, {points}}.products(0);
  if (map == Map::kEvaluateTransposed) {
    return {apply_fourier<Map::kEvaluateTransposed>, points, products, length, &tables, values};
  }
  if (map == Map::kEvaluate) {
    return {apply_fourier<Map::kEvaluate>, points, length, products, &tables, values};
  }
  return {apply_fourier<Map::kInterpolate>, points, points, products, &tables, values};
}

}  // namespace tw::cpu::TW_ISA
