// Writes new tokens into a cache, and rotates their keys and queries by their positions.
#include "cpu/kernels/entry_points.h"
#include "cpu/kernels/score_lanes.h"

namespace tw::cpu::TW_ISA {
namespace {

struct AppendBuffers {
  alignas(kLineBytes) float cos[kMaxHeadWidth / 2], sin[kMaxHeadWidth / 2];  // Of each pair.
  // For each column: its cosine, its partner's factor, and whether the partner is ahead (1), behind
  // (-1) or absent (0).
  alignas(kLineBytes) float own[kMaxHeadWidth], other[kMaxHeadWidth], side[kMaxHeadWidth];
  alignas(kLineBytes) float given[2 * kMaxHeadWidth], rotated[kMaxHeadWidth];
};

void load_angles(const AppendCall& call, Index position, AppendBuffers& buffers) {
  const Index pairs = call.cos.width;
  pack<Floats>(matrix_at(call.cos, 0, 0, position).source(), 1, pairs, {buffers.cos, 0, 1});
  pack<Floats>(matrix_at(call.sin, 0, 0, position).source(), 1, pairs, {buffers.sin, 0, 1});
  for (int column = 0; column < round_up(2 * pairs, kLanes); ++column) {
    const auto [partner, pair, sign] = call.partner(column);
    const bool rotates = column < 2 * pairs;
    buffers.own[column] = rotates ? buffers.cos[pair] : 0;
    buffers.other[column] = rotates ? sign * buffers.sin[pair] : 0;
    buffers.side[column] = rotates ? -sign : 0;
  }
}

void move_row(const Destination& from, const Result& to, Index width, Index pairs, Index gap,
              AppendBuffers& buffers) {
  float* x = buffers.given + kMaxHeadWidth / 2;
  pack<Floats>(from.source(), 1, width, {x, 0, 1});
  for (Index d = 0; d < width; d += kLanes) {
    Vec y = load(x + d);
    if (d < 2 * pairs) {
      const Vec side = load(buffers.side + d);
      const Vec partner = side > 0 ? load(x + d + gap) : load(x + d - gap);
      y = side == 0 ? y : y * load(buffers.own + d) + partner * load(buffers.other + d);
    }
    store(buffers.rotated + d, y);
  }
  unpack(buffers.rotated, 0, 1, width, to);
}

}  // namespace

void append(const RowsTask<AppendCall>& task, std::byte* scratch) {
  auto& buffers = buffers_in<AppendBuffers>(scratch);
  const AppendCall& call = task.call;
  const Sequence sequence = call.sequences.find<HostMemory>(task.sequence);
  const Index pairs = call.cos.width, gap = call.interleaved ? 1 : pairs;
  const Interval tokens = task.rows.within({0, sequence.queries});
  for (Index token = tokens.begin; token < tokens.end; ++token) {
    const KeyPlace given{sequence.index, sequence.first_query + token};
    const KeyPlace cached = call.sequences.find_key<HostMemory>(sequence, sequence.keys + token);
    if (pairs > 0) load_angles(call, sequence.keys + token, buffers);
    const auto move = [&](const Heads& from, const Heads& to, KeyPlace place, Index heads,
                          Index rotated, const Heads& scales) {
      for (Index head = 0; head < heads; ++head) {
        Rescaling rescaling{inverse_scale(head_scale(scales, head))};
        const Result result{.output = matrix_at(to, place.sequence, head, place.row),
                            .rescaling = is_fp8(to.dtype) ? &rescaling : nullptr};
        move_row(matrix_at(from, given.sequence, head, given.row), result, from.width, rotated, gap,
                 buffers);
      }
    };
    move(call.k, call.k_pages, cached, call.kv_heads, pairs, call.k_scale);
    move(call.v, call.v_pages, cached, call.kv_heads, 0, call.v_scale);
    move(call.q, call.rotated_q, given, call.heads, pairs, {});
  }
}

}  // namespace tw::cpu::TW_ISA
