#include "transport/failure.hpp"

#include <algorithm>
#include <span>

#include "base/verbs_names.hpp"

namespace spindrift::transport {
namespace {

const char* explanation_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR: return "the peer did not answer (RETRY_EXC_ERR)";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "the peer had no receive posted (RNR_RETRY_EXC_ERR)";
    case IBV_WC_REM_ACCESS_ERR: return "the peer refused the key or the range (REM_ACCESS_ERR)";
    case IBV_WC_REM_INV_REQ_ERR:
      return "the peer found the request invalid, or its receive too short (REM_INV_REQ_ERR)";
    case IBV_WC_REM_OP_ERR: return "the peer could not use its own memory (REM_OP_ERR)";
    case IBV_WC_BAD_RESP_ERR: return "the peer's response did not fit the request (BAD_RESP_ERR)";
    case IBV_WC_LOC_PROT_ERR: return "a request's own key or memory was bad (LOC_PROT_ERR)";
    case IBV_WC_LOC_LEN_ERR: return "a request had a bad length (LOC_LEN_ERR)";
    case IBV_WC_MW_BIND_ERR: return "a window could not be bound or invalidated (MW_BIND_ERR)";
    default: return "a request was malformed";
  }
}

ibv_wr_opcode opcode_of(wire::Operation operation, wire::ImmediateKind immediate = {}) {
  using wire::Operation;
  const bool has_immediate = immediate == wire::ImmediateKind::immediate;
  switch (operation) {
    case Operation::write: return has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    case Operation::read: return IBV_WR_RDMA_READ;
    case Operation::compare_swap: return IBV_WR_ATOMIC_CMP_AND_SWP;
    case Operation::fetch_add: return IBV_WR_ATOMIC_FETCH_AND_ADD;
    case Operation::atomic_write: return IBV_WR_ATOMIC_WRITE;
    default:
      if (immediate == wire::ImmediateKind::invalidate) return IBV_WR_SEND_WITH_INV;
      return has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  }
}

std::optional<Sge> sge_at_fault(const Scope& scope, const WorkRequest& request, unsigned access) {
  if (request.num_sge == 0) return {};
  for (const Sge& sge : std::span{request.sg_list}.first(request.num_sge)) {
    if (!scope.translate(sge, access)) return sge;
  }
  return request.sg_list.front();
}

}  // namespace

FailedRequest FailedRequest::of_send(const Scope& scope, const WorkRequest& request) {
  if (request.local == LocalAction::invalidate)
    return {.opcode = name_of_opcode(IBV_WR_LOCAL_INV), .window = request.immediate};
  if (request.local == LocalAction::bind) {
    const WindowBinding& binding = request.binding;
    const auto length = static_cast<std::uint32_t>(std::min<std::uint64_t>(binding.length, ~0U));
    return {name_of_opcode(IBV_WR_BIND_MW),
            {},
            Sge{binding.address, length, binding.region},
            binding.key};
  }
  FailedRequest failed{
      .opcode = name_of_opcode(opcode_of(request.operation, request.immediate_kind)),
      .local =
          sge_at_fault(scope, request, request.awaits_response() ? IBV_ACCESS_LOCAL_WRITE : 0)};
  if (request.operation != wire::Operation::send) {
    const auto length = static_cast<std::uint32_t>(std::min<std::uint64_t>(request.length, ~0U));
    failed.remote = {request.remote_address, length, request.rkey};
  }
  if (request.immediate_kind == wire::ImmediateKind::invalidate) failed.window = request.immediate;
  return failed;
}

FailedRequest FailedRequest::of_receive(const Scope& scope, const WorkRequest& receive) {
  return {.opcode = "RECV", .local = sge_at_fault(scope, receive, IBV_ACCESS_LOCAL_WRITE)};
}

FailedRequest FailedRequest::of_peer(wire::Operation operation, const std::optional<Sge>& range) {
  if (operation == wire::Operation::unknown) return {};
  if (operation == wire::Operation::send && range)
    return {.opcode = name_of_opcode(IBV_WR_SEND_WITH_INV), .window = range->key};
  return {name_of_opcode(opcode_of(operation)), range};
}

const char* Failure::explanation() const {
  switch (cause) {
    case Cause::none: break;
    case Cause::asked: return "the application asked for it";
    case Cause::overrun: return "its completion queue overran";
    case Cause::own_request: return explanation_of(static_cast<ibv_wc_status>(status));
    case Cause::no_access: return "the peer used a bad key or range";
    case Cause::invalid_request: return "the peer sent an invalid request";
    case Cause::receive_too_short: return "a message was longer than its receive";
    case Cause::unusable_memory: return "the memory for a message from the peer was bad";
  }
  return "";
}

}  // namespace spindrift::transport
