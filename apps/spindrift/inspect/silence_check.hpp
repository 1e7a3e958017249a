#pragma once

#include "inspect/link_check.hpp"

namespace spindrift::app::inspect {

/// Says why no probe was answered. Where the evidence fits several causes, it names them all.
net::Trouble explain_silence(const EngineHost& host, const Json& device,
                             const wire::IpAddress& source, const wire::IpAddress& peer);

}  // namespace spindrift::app::inspect
