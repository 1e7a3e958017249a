// A user names an algorithm as "swift,target=25us", or "./libmine.so,gain=3".
#pragma once

#include <filesystem>
#include <string>

#include "config/setting.hpp"
#include "congestion/controller.hpp"

namespace spindrift::node {

std::string accepted_algorithms();
bool names_plugin(const std::string& choice);
/// Returns the same choice, for a reader in any working directory.
std::string anchored(const std::string& choice, const std::filesystem::path& directory);
/// A plug-in's path must be absolute, and it stays loaded. Throws BadValue.
congestion::Algorithm choose_algorithm(const std::string& choice);

/// A plug-in's path is taken from the target's `directory`, or for an option from the working one.
template <class Target>
config::Setting<Target> cc_setting(auto field) {
  const auto read = [field](Target& target, const std::string& text) {
    if constexpr (requires { target.directory; }) {
      std::invoke(field, target) = choose_algorithm(anchored(text, target.directory));
    } else {
      std::invoke(field, target) = choose_algorithm(text);
    }
    return true;
  };
  config::Setting<Target> setting{
      {"cc", "--cc", "NAME",
       "Congestion control, or a plug-in's path, then any ,PARAMETER=VALUE (nscc; dcqcn when "
       "plain)"},
      accepted_algorithms(),
      read,
      config::Form::joined};
  setting.anchor = [](const std::string& text) {
    return names_plugin(text) ? anchored(text, std::filesystem::current_path()) : text;
  };
  return setting;
}

}  // namespace spindrift::node
