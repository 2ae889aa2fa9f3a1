#include "select/recall.h"

#include <algorithm>
#include <tuple>

#include "core/log.h"

namespace tw {
namespace {

using tuning::Outline;
using tuning::Record;

// A search that was denied something that is now allowed may have missed the best.
bool searched_widely_enough(const Record& record, const Selection& selection) {
  const auto present = words(selection.limits);
  return std::ranges::all_of(words(record.limits), [&](std::string_view limit) {
    return std::ranges::count(present, limit) > 0;
  });
}

// Null if the record's solver cannot run here. One that lacks the configuration runs its best,
// unless it may be the present limits that took that configuration away.
const Configuration* named_by(const Record& record, const Selection& selection,
                              const Settings& settings) {
  if (!is_current(record) || !searched_widely_enough(record, selection)) return nullptr;
  for (const Candidate& candidate : selection.candidates) {
    const std::vector<Configuration>& allowed = candidate.allowed;
    if (candidate.solver->name != record.solver || allowed.empty()) continue;
    const auto same = std::ranges::find(allowed, record.configuration, &Configuration::name);
    if (same != allowed.end()) return &*same;
    if (record.limits != selection.limits || record.workspace > settings.max_workspace)
      return nullptr;
    return &*std::ranges::min_element(allowed, {}, &Configuration::seconds);
  }
  return nullptr;
}

std::optional<double> distance(const Record& record, const Outline& outline) {
  try {
    return outline.distance(Outline(parse_problem(record.problem)));
  } catch (const Error&) {
    return std::nullopt;  // It has a field of a later release.
  }
}

struct Match {
  Record record;
  const Configuration* configuration;
  Basis basis;
  double distance;

  auto rank() const {
    return std::tuple(basis, -distance, words(record.limits).size(), record.written);
  }
};

}  // namespace

void recall(Selection& selection, const Settings& settings) {
  // Between similar shapes, a tile can go from full to mostly padding. The estimates see that.
  constexpr double kMostEstimatedLoss = 2;
  const std::string line = text(selection.problem);
  const Outline outline(selection.problem);
  std::vector<Match> matches;
  const auto look_in = [&](const tuning::Database& database, Basis own_basis) {
    for (Record& record : database.records_near(selection.hardware, line, outline)) {
      const Configuration* configuration = named_by(record, selection, settings);
      if (!configuration) continue;
      if (record.problem == line) {
        matches.push_back({std::move(record), configuration, own_basis, 0});
      } else if (const auto apart = distance(record, outline)) {
        matches.push_back({std::move(record), configuration, Basis::kSimilarRecord, *apart});
      }
    }
  };
  look_in(user_database(settings), Basis::kRecord);
  if (!settings.system_db_path.empty()) look_in(system_database(settings), Basis::kSystemRecord);
  if (matches.empty()) return;

  const Match& best = *std::ranges::max_element(matches, {}, &Match::rank);
  if (best.basis == Basis::kSimilarRecord) {
    selection.near_tuned = true;
    const double least = selection.winner()->configuration->seconds;
    if (!settings.guess_from_similar || best.configuration->seconds > kMostEstimatedLoss * least) {
      return;
    }
  }
  selection.choose(*best.configuration, best.basis);
  selection.tuned = best.record;
}

void forget(const Selection& selection, const Settings& settings) {
  const std::string line = text(selection.problem);
  const auto is_own = [&](const Record& record) {
    return record.problem == line && record.hardware == selection.hardware;
  };
  const tuning::Database database = user_database(settings);
  const auto near = database.records_near(selection.hardware, line, Outline(selection.problem));
  if (std::ranges::none_of(near, is_own)) return;
  try {
    database.rewrite([&](tuning::Contents& all) { std::erase_if(all.records, is_own); });
  } catch (const Error& error) {
    warn_once(settings, concat("find_enforce=db_clean: ", error.what()), "db_clean failed");
  }
}

}  // namespace tw
