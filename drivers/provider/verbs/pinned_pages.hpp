// What a region holds where the engine is on a card.
#pragma once

#include <memory>

#include "client/pinner.hpp"

namespace spindrift::verbs {

/// Pins the very pages that the process goes on using. Throws as a Pin does, and EFAULT unless the
/// process may use the memory so.
std::unique_ptr<client::Pinner::Pin> pin_pages(client::Pinner& pinner, AddressRange range,
                                               bool for_writing);

}  // namespace spindrift::verbs
