// Chooses a solver for a problem, and says why the others lost. Times and allocates nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "select/context.h"
#include "select/solver_list.h"
#include "tuning/database.h"

namespace tw {

// Where a problem's tensors are: the number of a GPU, or nothing for host memory.
using Location = std::optional<Index>;

// What a choice went by.
enum class Basis { kEstimate, kSimilarRecord, kSystemRecord, kRecord, kSearch };
std::string_view name(Basis basis);

struct Candidate {
  const Solver* solver;
  std::optional<Configuration> configuration;  // Its best; absent if it does not apply.
  std::string reason;                          // Why it lost; empty for the winner.
  std::vector<Configuration> allowed;          // Those that the settings let it run.

  double estimated_ms() const { return configuration->seconds * 1e3 / configuration->threads; }
};

struct Selection {
  Problem problem;
  std::string device{};
  std::string architecture{};  // The instruction set, or the GPU code's target.
  const gpu::Device* gpu = nullptr;
  std::vector<Candidate> candidates{};
  std::string failure{};  // Why no solver can run; empty if one can.

  std::string hardware{}, limits{};  // As in a record.
  Basis basis = Basis::kEstimate;
  std::optional<tuning::Record> tuned{};  // The record that the basis speaks of.
  bool near_tuned = false;                // Whether a similar problem has a record.
  bool provisional = false;               // Whether a capture put off a search or a check.

  const Candidate* winner() const;
  // Makes the winner this one of a candidate's allowed configurations.
  void choose(const Configuration& configuration, Basis new_basis);
};

// By the estimates alone.
Selection estimate_best(Problem problem, const Context& context, Location tensors = {});
// By a record if there is one, unless the settings ask for determinism.
Selection select_solver(Problem problem, const Context& context, Location tensors = {});

bool is_current(const tuning::Record& record);
inline tuning::Database user_database(const Settings& settings) {
  return {settings, tuning::Database::Owner::kUser, is_current};
}
inline tuning::Database system_database(const Settings& settings) {
  return {settings, tuning::Database::Owner::kSystem, is_current};
}

}  // namespace tw
