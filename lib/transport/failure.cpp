#include "transport/failure.hpp"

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

}  // namespace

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
