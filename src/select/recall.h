// Applies the tuning database's records to a choice.
#pragma once

#include "select/selection.h"

namespace tw {

// Replaces a choice by the estimates with that of the problem's record, or else a similar one's.
void recall(Selection& selection, const Settings& settings);

// Deletes the problem's records for this hardware from the user's database. Failure only warns.
void forget(const Selection& selection, const Settings& settings);

}  // namespace tw
