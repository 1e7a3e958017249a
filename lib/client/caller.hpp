#pragma once

#include <concepts>

#include "abi/requests.hpp"

namespace spindrift::client {

/// A caller takes a request to the engine and returns the reply, or throws std::system_error.
/// Connection does so over the socket, and LocalContext by a function call.
template <class Type>
concept Caller = requires(Type& caller, const abi::ModifyQueuePair& request) {
  { caller.call(request) } -> std::same_as<abi::Done>;
};

}  // namespace spindrift::client
