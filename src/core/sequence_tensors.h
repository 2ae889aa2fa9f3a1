// What attention's problems share: the axes of their tensors, and the checks of offsets, lengths
// and page numbers.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/sequences.h"
#include "core/tensor.h"

namespace tw {

class FieldReader;
class FieldWriter;

// A tensor of tokens is [batch, sequence, heads, width] or, packed, [tokens, heads, width].
void require_tokens(const Tensor& tensor, bool packed, std::string_view what);
// The size of an axis counted from the last, which is 1.
inline Index size_from_end(const Tensor& tensor, Index axis) { return tensor.sizes.end()[-axis]; }

// `axes` has a letter for each of the tensor's last axes: Sequence, Head, Row, Column, or Width for
// the columns of a head. Letters that it has no axis for are skipped.
Heads as_heads(const Tensor& tensor, std::string_view axes);
Heads as_heads(const std::optional<Tensor>& tensor, std::string_view axes);
// Gives each its slot's data.
void give_data(std::span<Heads* const> by_slot, const Buffers& buffers);

void normalize_floats(std::optional<Tensor>& tensor, std::string_view what);
// One f32, or one for each head.
void normalize_cache_scale(std::optional<Tensor>& scale, const Tensor& cache,
                           std::string_view what);
// A size of -1 is any.
void normalize_integers(std::optional<Tensor>& tensor, const Sizes& sizes, std::string_view what);
Index count_sequences(const Tensor& offsets, std::string_view what);

// These read host memory, and throw an Error that names the faulty element.
void check_offsets(const Heads& offsets, Index sequences, Index rows, Index longest,
                   std::string_view what);
void check_length(const Sequences& sequences, Index sequence, Index added, Index room);
void check_pages(const Sequences& sequences, Index sequence, const Interval& keys);

// The type is i32, unless the field `name` gives another.
Tensor read_integers(FieldReader& fields, std::string_view name, const Sizes& sizes);
Tensor read_offsets(FieldReader& fields, std::string_view name, Index sequences);
void write_integers(FieldWriter& line, std::string_view name, const std::optional<Tensor>& tensor);

}  // namespace tw
