// Which convolutions each specialised family is for, on any device. Each function says why one is
// not, and is empty if it is.
#pragma once

#include <string>

#include "core/conv_problem.h"

namespace tw {

// It takes groups with at most `few` input channels, or as many outputs.
std::string why_not_direct(const ConvProblem& conv, Index few = 4);
std::string why_not_winograd(const ConvProblem& conv);
std::string why_not_fft(const ConvProblem& conv);

}  // namespace tw
