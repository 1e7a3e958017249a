// The variables that make middleware use the devices where it is left to choose.
#pragma once

#include "launch/environment.hpp"

namespace spindrift::launch {

/// A variable that is set already keeps its value. One that the user has put in its library's file
/// is left out, since it would overrule the file.
Variables library_defaults();

}  // namespace spindrift::launch
