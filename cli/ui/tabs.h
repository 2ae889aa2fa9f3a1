// What the page asks for. Each function takes a request's JSON, and returns the answer's.
#pragma once

#include "commands.h"
#include "value.h"

namespace tw::cli {

// The config file as it is now, and the flags that the command was given.
Context current_context(const Options& options);

// With the request's `changes`, which `save` also writes. A null removes a setting from the file.
Value settings_tab(const Value& request, const Options& options);
// The types that each family of solvers takes, on each device.
Value solver_support(const Value& request, const Options& options);

// For the request's `values`, or else this environment's.
Value variables_tab(const Value& request, const Options& options);

Value database_tab(const Value& request, const Options& options);
Value clear_database(const Value& request, const Options& options);
Value doctor_tab(const Value& request, const Options& options);

}  // namespace tw::cli
