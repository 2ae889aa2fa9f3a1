#include "reference/trial_data.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "reference/trial_operators.h"

namespace tw::reference {
namespace {

// Repeated, this byte is a NaN that no arithmetic produces. In E2M1 and the FNUZ types it is the
// lowest value.
constexpr std::byte kPoison{0xff};

// Close to normal, and quick enough for billions of elements: the sum of four uniform variables.
class RandomNormal {
 public:
  explicit RandomNormal(std::uint64_t seed) : state_(seed) {}

  float operator()() {
    std::uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    x ^= x >> 32;
    const auto sum = int((x & 0xffff) + (x >> 16 & 0xffff) + (x >> 32 & 0xffff) + (x >> 48));
    return static_cast<float>(sum - 2 * 0xffff) * (1.7320508F / 0x10000);
  }

 private:
  std::uint64_t state_;
};

bool is_poison(const std::byte* element, DType dtype) {
  return std::all_of(element, element + size_of(dtype), [](std::byte b) { return b == kPoison; });
}

void keep_only_keys_in_use(const Tensor& tensor, const Heads& heads, const AttentionCall& call,
                           RandomNormal& random) {
  for_each_element(tensor, heads.data, [&](std::byte* element) {
    std::fill_n(element, size_of(tensor.dtype), kPoison);
  });
  for (Index index = 0; index < call.sequences.count; ++index) {
    const Sequence sequence = call.sequences.find<HostMemory>(index);
    for (Index key = 0; key < sequence.keys; ++key) {
      const KeyPlace place = call.sequences.find_key<HostMemory>(sequence, key);
      for (Index head = 0; head < call.kv_heads; ++head) {
        for (Index d = 0; d < heads.width; ++d) {
          write_number(heads.dtype, heads.at(place.sequence, head, place.row, d), random());
        }
      }
    }
  }
}

void suit_to_attention(const AttentionProblem& p, const Buffers& data, RandomNormal& random) {
  AttentionCall call = p.call();
  AttentionProblem::bind(call, data);
  if (p.lengths) {
    keep_only_keys_in_use(p.k, call.k, call, random);
    keep_only_keys_in_use(p.v, call.v, call, random);
  }
  if (!p.alibi_slopes) return;
  // Of the size that models use. Steeper ones make scores too large for f32 to resolve.
  for_each_element(*p.alibi_slopes, call.alibi_slopes.data, [&](std::byte* slope) {
    write_number(call.alibi_slopes.dtype, slope, std::abs(random()) / 16);
  });
}

}  // namespace

float initial_value(Index offset) { return static_cast<float>(offset % 17) / 16; }

TrialData::TrialData(const Problem& problem, std::uint64_t seed, Index margin, Lengths lengths)
    : problem_(problem) {
  RandomNormal random(seed << 40);
  const Operands all = operands(problem);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const Tensor* tensor = all[slot].tensor;
    if (!tensor) continue;
    const DType dtype = tensor->dtype;
    sizes_[slot] = (tensor->span() + 2 * margin) * size_of(dtype);
    storage_[slot] = std::make_unique_for_overwrite<std::byte[]>(sizes_[slot]);
    buffers_[slot] = storage_[slot].get() + (margin - tensor->lowest_offset()) * size_of(dtype);
    if (all[slot].is_output) continue;
    std::ranges::fill(storage(slot), kPoison);
    if (is_integer(dtype)) continue;
    const bool is_scale = all[slot].name.find("scale") != std::string_view::npos;
    for_each_element(*tensor, buffers_[slot], [&](std::byte* element) {
      const float value = is_scale ? std::exp2(random() / 2) : random();
      write_number(dtype, element, dtype == DType::kBool ? float(value > -0.5F) : value);
      if (dtype == DType::kE2m1) *element |= std::byte(float_bits(value) >> 8 & 0xf0);
    });
  }
  poison_outputs();
  fill_sequences(problem, buffers_, seed, lengths);
  suit_to_operators(problem, buffers_, seed);
  if (const auto* p = std::get_if<AttentionProblem>(&problem))
    suit_to_attention(*p, buffers_, random);
}

double TrialData::bytes_needed(const Problem& problem) {
  double bytes = 0;
  for (const auto& [name, tensor, is_output, is_updated] : operands(problem)) {
    if (tensor) bytes += static_cast<double>(tensor->span() * size_of(tensor->dtype));
  }
  return bytes;
}

void TrialData::set_inputs(float value) {
  const Operands all = operands(problem_);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const Tensor* tensor = all[slot].tensor;
    if (!tensor || all[slot].is_output || !is_float(tensor->dtype)) continue;
    for_each_element(*tensor, buffers_[slot],
                     [&](std::byte* element) { write_number(tensor->dtype, element, value); });
  }
}

void TrialData::poison_outputs() {
  const Operands all = operands(problem_);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const auto& [name, tensor, is_output, is_updated] = all[slot];
    if (!tensor || !is_output) continue;
    std::ranges::fill(storage(slot), kPoison);
    if (!is_updated) continue;
    for_each_element(*tensor, buffers_[slot], [&, dtype = tensor->dtype](std::byte* element) {
      write_number(dtype, element, initial_value(element - buffers_[slot]));
    });
  }
}

bool TrialData::outputs_exactly_written() const {
  const Operands all = operands(problem_);
  for (size_t slot = 0; slot < all.size(); ++slot) {
    const Tensor* tensor = all[slot].tensor;
    if (!tensor || !all[slot].is_output) continue;
    Index numbers = 0, written = 0, changed = 0;
    for_each_element(*tensor, buffers_[slot], [&](const std::byte* element) {
      numbers += std::isnan(read_number(tensor->dtype, element)) ? 0 : 1;
      written += is_poison(element, tensor->dtype) ? 0 : 1;
    });
    if (numbers != tensor->elements()) return false;
    if (Index(sizes_[slot]) == numbers * size_of(tensor->dtype)) continue;
    for (size_t at = 0; at < sizes_[slot]; at += size_of(tensor->dtype)) {
      changed += is_poison(&storage_[slot][at], tensor->dtype) ? 0 : 1;
    }
    if (changed != written) return false;
  }
  return true;
}

}  // namespace tw::reference
