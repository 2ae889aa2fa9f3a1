#include "core/sequence_tensors.h"

#include "core/error.h"
#include "core/fields.h"

namespace tw {

void require_tokens(const Tensor& tensor, bool packed, std::string_view what) {
  require_rank(tensor, packed ? 3 : 4, what,
               packed ? "[tokens, heads, width]" : "[batch, sequence, heads, width]");
  if (tensor.sizes.back() > kMaxHeadWidth) {
    throw invalid(what, ": head width ", tensor.sizes.back(), " is more than the limit of ",
                  kMaxHeadWidth);
  }
}

Heads as_heads(const Tensor& tensor, std::string_view axes) {
  Heads heads{.dtype = tensor.dtype};
  for (Index back = 1; back <= min(tensor.rank(), std::ssize(axes)); ++back) {
    const char letter = axes.end()[-back];
    Index& stride = letter == 'S'   ? heads.sequence_stride
                    : letter == 'H' ? heads.head_stride
                    : letter == 'R' ? heads.row_stride
                                    : heads.column_stride;
    stride = tensor.byte_stride(tensor.rank() - back);
    if (letter == 'W') heads.width = static_cast<int>(size_from_end(tensor, back));
  }
  return heads;
}

Heads as_heads(const std::optional<Tensor>& tensor, std::string_view axes) {
  return tensor ? as_heads(*tensor, axes) : Heads{};
}

void give_data(std::span<Heads* const> by_slot, const Buffers& buffers) {
  for (size_t slot = 0; slot < by_slot.size(); ++slot) by_slot[slot]->data = buffers[slot];
}

void normalize_floats(std::optional<Tensor>& tensor, std::string_view what) {
  if (!tensor) return;
  normalize(*tensor, what);
  require_float(*tensor, what);
}

void normalize_cache_scale(std::optional<Tensor>& scale, const Tensor& cache,
                           std::string_view what) {
  if (!scale) return;
  if (!is_fp8(cache.dtype)) {
    throw invalid(what, ": is for an FP8 cache, but this one is ", name(cache.dtype));
  }
  normalize(*scale, what);
  require_dtype(*scale, DType::kF32, what);
  if (scale->elements() == 1) scale = Tensor{DType::kF32, {}, {}};
  scale = broadcast(*scale, {size_from_end(cache, 2)}, what);
}

void normalize_integers(std::optional<Tensor>& tensor, const Sizes& sizes, std::string_view what) {
  if (!tensor) return;
  require_integer(*tensor, what);
  require_rank(*tensor, std::ssize(sizes), what,
               sizes.size() == 1 ? "along the sequences" : "[sequences, pages of each]");
  if (sizes[0] >= 0 && tensor->sizes[0] != sizes[0]) {
    throw invalid(what, ": has ", tensor->sizes[0], " entries, but the sequences need ", sizes[0]);
  }
  normalize(*tensor, what);
}

Index count_sequences(const Tensor& offsets, std::string_view what) {
  require_rank(offsets, 1, what, "[sequences + 1]");
  if (offsets.sizes[0] < 1) throw invalid(what, ": is empty, but must start with 0");
  return offsets.sizes[0] - 1;
}

void check_offsets(const Heads& offsets, Index sequences, Index rows, Index longest,
                   std::string_view what) {
  if (!offsets.data) return;
  Index previous = 0;
  for (Index i = 0; i <= sequences; ++i) {
    const Index offset = read_integer(offsets.dtype, offsets.at(i));
    const auto fault = [&](const auto&... cause) {
      return invalid(what, ": entry ", i, " is ", offset, ", but ", cause...);
    };
    if (i == 0 && offset != 0) throw fault("must be 0");
    if (offset < previous) throw fault("the one before is ", previous, "; none may be smaller");
    if (offset > rows) throw fault("there are only ", rows, " tokens");
    if (i == sequences && offset != rows) throw fault("the last must be all ", rows, " tokens");
    if (longest > 0 && offset - previous > longest) {
      throw fault("that makes a sequence of ", offset - previous, ", and max_seqlen_",
                  what.substr(what.size() - 1), " is ", longest);
    }
    previous = offset;
  }
}

void check_length(const Sequences& sequences, Index sequence, Index added, Index room) {
  const Index length = read_integer(sequences.lengths.dtype, sequences.lengths.at(sequence));
  if (length < 0)
    throw invalid("kv_lengths: entry ", sequence, " is ", length, ", a negative length");
  if (length > room - added) {
    throw invalid("kv_lengths: entry ", sequence, " is ", length,
                  added > 0 ? concat(" before ", added, " new tokens") : "",
                  ", but the sequence has room for ", room, " keys");
  }
}

void check_pages(const Sequences& sequences, Index sequence, const Interval& keys) {
  const Heads& table = sequences.block_table;
  if (!table.data || keys.empty()) return;
  for (Index i = keys.begin / sequences.page_size; i * sequences.page_size < keys.end; ++i) {
    const Index page = read_integer(table.dtype, table.at(sequence, 0, i));
    if (page < 0 || page >= sequences.pages) {
      throw invalid("block_table: entry [", sequence, ", ", i, "] is page ", page,
                    ", but the cache has ", sequences.pages, " pages");
    }
  }
}

Tensor read_integers(FieldReader& fields, std::string_view name, const Sizes& sizes) {
  const auto given = read_optional(fields, name, DType::kI32, sizes);
  return given ? *given : read_tensor(fields, name, DType::kI32, sizes);
}

Tensor read_offsets(FieldReader& fields, std::string_view name, Index sequences) {
  check_sizes({sequences}, "sequences");
  return read_integers(fields, name, {sequences + 1});
}

void write_integers(FieldWriter& line, std::string_view name, const std::optional<Tensor>& tensor) {
  if (tensor && tensor->dtype != DType::kI32) write_optional(line, name, tensor);
}

}  // namespace tw
