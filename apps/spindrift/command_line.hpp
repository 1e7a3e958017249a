#pragma once

namespace spindrift::app {

/// Runs the command that main()'s arguments name, and returns whether it succeeded. Throws
/// UsageError for a mistake in them.
bool run_command_line(int argc, char** argv);

}  // namespace spindrift::app
