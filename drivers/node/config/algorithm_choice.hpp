// An algorithm as a user names it: "swift,target=25us", or "./libmine.so,gain=3".
#pragma once

#include <filesystem>
#include <string>

#include "congestion/controller.hpp"

namespace spindrift::node {

std::string accepted_algorithms();
bool names_plugin(const std::string& choice);
/// The same choice, for a reader in any working directory.
std::string anchored(const std::string& choice, const std::filesystem::path& directory);
/// A plug-in's path must be absolute, and it stays loaded. Throws BadValue.
congestion::Algorithm choose_algorithm(const std::string& choice);

}  // namespace spindrift::node
