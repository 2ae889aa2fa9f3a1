// The arguments of the indexing operators.
#pragma once

#include "core/index_call.h"
#include "gpu/kernels/arguments.h"

namespace tw::gpu {

constexpr int kIndexPiece = 8;     // The columns that a thread takes.
constexpr int kSummedPieces = 32;  // In a task of kSumScaling, whose other threads share the lines.

// A scatter needs the places at which each row is named. The first three steps chain those in the
// workspace; without them, every thread searches the whole index.
enum class IndexStep { kClearEnds, kFindEnds, kLink, kScatter, kGather, kSumScaling };

struct IndexArguments {
  Pass pass{};
  IndexCall call{};
  IndexStep step = IndexStep::kGather;
  Divisor pieces{}, lines{};
  Index rows = 0;  // That the threads cover.
  Index split_steps = 0;
  bool is_linked = false, in_chunks = false;
};

}  // namespace tw::gpu
