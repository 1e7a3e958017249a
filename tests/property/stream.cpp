#include "property/stream.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace spindrift::property {
namespace {

constexpr std::size_t target_size = 48 << 10;
constexpr std::size_t scratch_size = 384 << 10;
constexpr std::size_t max_outstanding = 100;
constexpr std::uint8_t untouched = 0xee;

std::span<std::uint8_t> bytes_of(const ibv_sge& range) {
  return {reinterpret_cast<std::uint8_t*>(range.addr), range.length};
}

ibv_sge range_of(std::span<std::uint8_t> bytes, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()), static_cast<std::uint32_t>(bytes.size()),
          key};
}

Buffer gather(const std::vector<ibv_sge>& ranges) {
  Buffer all;
  for (const ibv_sge& range : ranges) {
    all.insert(all.end(), bytes_of(range).begin(), bytes_of(range).end());
  }
  return all;
}

bool is_send(ibv_wr_opcode op) { return op == IBV_WR_SEND || op == IBV_WR_SEND_WITH_IMM; }
bool is_write(ibv_wr_opcode op) {
  return op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_WRITE_WITH_IMM || op == IBV_WR_ATOMIC_WRITE;
}
bool is_atomic(ibv_wr_opcode op) {
  return op == IBV_WR_ATOMIC_CMP_AND_SWP || op == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
bool has_immediate(ibv_wr_opcode op) {
  return op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_RDMA_WRITE_WITH_IMM;
}
bool has_result(ibv_wr_opcode op) { return op == IBV_WR_RDMA_READ || is_atomic(op); }
bool needs_receive(ibv_wr_opcode op) { return is_send(op) || has_immediate(op); }

ibv_wc_opcode completion_opcode(ibv_wr_opcode op) {
  if (is_send(op)) return IBV_WC_SEND;
  if (op == IBV_WR_ATOMIC_WRITE) return IBV_WC_ATOMIC_WRITE;
  if (op == IBV_WR_BIND_MW) return IBV_WC_BIND_MW;
  if (op == IBV_WR_LOCAL_INV) return IBV_WC_LOCAL_INV;
  if (is_write(op)) return IBV_WC_RDMA_WRITE;
  if (op == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
  return op == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
}

}  // namespace

void Ledger::lend(const ibv_sge& range) {
  if (range.length > 0) lent_[range.addr] = range.addr + range.length;
}

bool Ledger::covers(std::uint64_t address, std::uint64_t length) const {
  for (const auto& [start, end] : unmapped_) {
    if (address < end && start < address + length) return false;
  }
  const auto after = lent_.upper_bound(address);
  return after != lent_.begin() && address + length <= std::prev(after)->second;
}

AlignedBuffer::AlignedBuffer(const Buffer& contents)
    : storage_(contents.size() + abi::PageMap::page_size),
      bytes_(std::span{storage_}.subspan(-range_of(storage_, 0).addr % abi::PageMap::page_size,
                                         contents.size())) {
  std::ranges::copy(contents, bytes_.begin());
}

Stream::Stream(End& requester, End& responder, Ledger& ledger, Random& random, std::uint32_t mtu)
    : requester_(requester),
      responder_(responder),
      ledger_(ledger),
      random_(random),
      mtu_(mtu),
      source_{AlignedBuffer{Buffer(scratch_size, untouched)}},
      sink_{AlignedBuffer{Buffer(2 * scratch_size, untouched)}},
      initial_(random_bytes(random, target_size)),
      model_(initial_),
      target_key_(responder.application->register_pages(target_)),
      window_(requester.application->create_window(IBV_MW_TYPE_2)) {
  window_region_.lkey = requester.application->register_memory(initial_, IBV_ACCESS_MW_BIND);
  source_.key = requester.application->register_pages(source_.bytes);
  sink_.key = responder.application->register_memory(sink_.bytes);
  ledger_.lend(range_of(target_, 0));
}

Stream::~Stream() {
  if (unmapping_) ledger_.map(unmapping_->range);
}

// ---- Posting

std::size_t Stream::draw_size() {
  switch (random_.below(8)) {
    case 0: return 0;
    case 1:
    case 2: return random_.below(80);
    case 3:
    case 4: return mtu_ * (1 + random_.below(3)) + random_.below(3) - 1;  // around a boundary
    case 5: return random_.below(target_size);
    default: return random_.below(std::size_t{4} * mtu_);
  }
}

std::vector<ibv_sge> Stream::carve(Scratch& scratch, std::size_t size) {
  std::vector<ibv_sge> ranges;
  for (std::size_t left = (size == 0 ? 0 : 1) + random_.below(4); left > 0; --left) {
    const std::size_t length = left == 1 ? size : random_.below(size + 1);
    scratch.used += 1 + random_.below(7);
    ranges.push_back(range_of(std::span{scratch.bytes}.subspan(scratch.used, length), scratch.key));
    scratch.used += length;
    size -= length;
  }
  return ranges;
}

Stream::Request Stream::draw_request(Flaw flaw) {
  const auto opcode = static_cast<ibv_wr_opcode>(random_.below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
  Request request{.opcode = flaw != Flaw::none && is_send(opcode) ? IBV_WR_RDMA_WRITE : opcode,
                  .immediate = random_.next32(),
                  .signalled = random_.chance(0.7),
                  .flawed = flaw != Flaw::none};
  if (!request.flawed && random_.chance(0.08)) {
    // Binding a bound window fails, and so does invalidating under a key that it does not have.
    // These succeed only if they take effect in turn, once each.
    request.opcode = (window_is_bound_ = !window_is_bound_) ? IBV_WR_BIND_MW : IBV_WR_LOCAL_INV;
    if (window_is_bound_) window_.rkey = ibv_inc_rkey(window_.rkey);
    request.immediate = window_.rkey;
  } else if (!request.flawed && random_.chance(0.08)) {
    request.opcode = IBV_WR_ATOMIC_WRITE;
    request.offset = std::size_t{8} * random_.below(4);
    request.data = random_bytes(random_, 8);
  } else if (is_atomic(request.opcode)) {
    request.offset = std::size_t{8} * random_.below(4);  // few, so that they meet
    request.compare_add = random_.next();
    request.swap = random_.next();
    if (random_.chance(0.5)) std::memcpy(&request.compare_add, &model_[request.offset], 8);
    request.data.resize(8);
  } else {
    request.data =
        random_bytes(random_, std::max<std::size_t>(draw_size(), request.flawed ? 1 : 0));
    request.offset = random_.below(target_size - request.data.size() + 1);
  }
  return request;
}

/// RC lets a later store overtake a READ, unless it is fenced.
bool Stream::overtakes_a_read(const Request& request) const {
  return (is_write(request.opcode) || is_atomic(request.opcode)) &&
         std::ranges::any_of(std::span{requests_}.subspan(completed_), [&](const Request& read) {
           return read.opcode == IBV_WR_RDMA_READ &&
                  read.offset < request.offset + request.data.size() &&
                  request.offset < read.offset + read.data.size();
         });
}

void Stream::post_request(Flaw flaw) {
  if (source_.used + target_size + 64 > scratch_size ||
      requests_.size() - completed_ >= max_outstanding) {
    return;
  }
  post(draw_request(flaw), flaw);
}

void Stream::close() { post({.opcode = IBV_WR_RDMA_WRITE, .signalled = true}, Flaw::none); }

void Stream::post(Request request, Flaw flaw) {
  if (requester_.discarded) return;
  const bool is_inline = !has_result(request.opcode) && !request.flawed &&
                         request.data.size() <= limits::inline_size && random_.chance(0.5);
  request.ranges = carve(source_, request.data.size());
  const std::uint8_t* next = request.data.data();
  for (ibv_sge& range : request.ranges) {
    if (!has_result(request.opcode)) std::copy_n(next, range.length, bytes_of(range).begin());
    next += range.length;
    if (flaw == Flaw::local_key) range.lkey ^= 1;
    if (!is_inline && flaw != Flaw::local_key) ledger_.lend(range);
  }

  ibv_send_wr work{};
  work.wr_id = requests_.size();
  work.opcode = request.opcode;
  work.sg_list = request.ranges.data();
  work.num_sge = static_cast<int>(request.ranges.size());
  work.imm_data = request.immediate;
  work.bind_mw = {&window_,
                  window_.rkey,
                  {&window_region_, range_of(initial_, 0).addr, 1, IBV_ACCESS_REMOTE_READ}};
  if (request.signalled) work.send_flags |= IBV_SEND_SIGNALED;
  if (is_inline) work.send_flags |= IBV_SEND_INLINE;
  if (overtakes_a_read(request) || random_.chance(0.05)) work.send_flags |= IBV_SEND_FENCE;
  const std::size_t overrun = is_atomic(request.opcode) ? 8 : 1;
  const std::uint64_t address =
      range_of(target_, 0).addr +
      (flaw == Flaw::remote_bounds ? target_size - request.data.size() + overrun : request.offset);
  const std::uint32_t key = flaw == Flaw::remote_key ? target_key_ ^ 1 : target_key_;
  if (is_atomic(request.opcode)) {
    work.wr.atomic = {address, request.compare_add, request.swap, key};
  } else {
    work.wr.rdma = {address, key};
  }
  expect(requester_.qp->post(work) == 0, "a request was refused");
  if (is_inline) retire(request);  // the buffer is ours again at once

  execute(request, model_, &request.data);
  if (needs_receive(request.opcode)) needing_receive_.push_back(requests_.size());
  requests_.push_back(std::move(request));
}

void Stream::post_receives(std::size_t count) {
  for (; count > 0 && !needing_receive_.empty() && !responder_.discarded &&
         receives_.size() - receives_completed_ < max_outstanding;
       --count) {
    const Request& request = requests_[needing_receive_.front()];
    const std::size_t size = is_send(request.opcode) ? request.data.size() : 0;
    Receive receive{needing_receive_.front(), carve(sink_, size + random_.below(3) * size / 8)};
    needing_receive_.pop_front();
    for (const ibv_sge& range : receive.ranges) ledger_.lend(range);
    const ibv_recv_wr work{receives_.size(), nullptr, receive.ranges.data(),
                           static_cast<int>(receive.ranges.size())};
    expect(responder_.qp->post(work) == 0, "a receive was refused");
    receives_.push_back(std::move(receive));
  }
}

// ---- The model

void Stream::execute(const Request& request, Buffer& target, Buffer* result) {
  if (request.flawed) return;
  const auto place = std::span{target}.subspan(request.offset, request.data.size());
  if (has_result(request.opcode) && result != nullptr) result->assign(place.begin(), place.end());
  if (is_write(request.opcode)) std::ranges::copy(request.data, place.begin());
  if (is_atomic(request.opcode)) {
    std::uint64_t value = 0;
    std::memcpy(&value, place.data(), 8);
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      value += request.compare_add;
    } else if (value == request.compare_add) {
      value = request.swap;
    }
    std::memcpy(place.data(), &value, 8);
  }
}

void Stream::poll() {
  go_on_unmapping();
  if (!requester_.discarded) {
    while (const auto completion = requester_.qp->poll_send()) {
      on_send_completion(*completion);
    }
  }
  if (!responder_.discarded) {
    while (const auto completion = responder_.qp->poll_receive()) {
      on_receive_completion(*completion);
    }
  }
}

void Stream::retire(const Request& request) {
  for (const ibv_sge& range : request.ranges) {
    ledger_.reclaim(range);
    std::ranges::fill(bytes_of(range), untouched);
  }
}

void Stream::check_failure(ibv_wc_status status, bool& has_failed) const {
  const bool is_flush = status == IBV_WC_WR_FLUSH_ERR;
  if (std::exchange(has_failed, true)
          ? !is_flush
          : allowed_.empty() || !(is_flush || allowed_.contains(status))) {
    throw std::logic_error(fmt::format("unexpected status {}", static_cast<int>(status)));
  }
}

void Stream::on_send_completion(const ibv_wc& completion) {
  expect(completion.wr_id >= completed_ && completion.wr_id < requests_.size(),
         "a request completed twice, or out of order");
  expect(completion.qp_num == requester_.qp->number(), "wrong queue pair in a completion");
  for (; completed_ <= completion.wr_id; ++completed_) {
    const Request& request = requests_[completed_];
    const bool is_reported = completed_ == completion.wr_id;
    if (is_reported && completion.status != IBV_WC_SUCCESS) {
      if (!sends_failed_) has_timed_out_ = completion.status == IBV_WC_RETRY_EXC_ERR;
      check_failure(completion.status, sends_failed_);
    } else {
      expect(request.signalled == is_reported, "a completion is missing, or was not asked for");
      expect(!sends_failed_, "a request succeeded after one had failed");
      expect(!request.flawed, "a flawed request succeeded");
      expect(!has_result(request.opcode) || gather(request.ranges) == request.data,
             "a READ or an atomic returned the wrong bytes");
      expect(!is_reported || completion.opcode == completion_opcode(request.opcode),
             "wrong opcode in a send completion");
      ++succeeded_;
    }
    retire(request);
  }
}

void Stream::on_receive_completion(const ibv_wc& completion) {
  expect(completion.wr_id == receives_completed_, "a receive completed twice, or out of order");
  const Receive& receive = receives_.at(receives_completed_++);
  const Request& request = requests_[receive.request];
  for (const ibv_sge& range : receive.ranges) ledger_.reclaim(range);
  if (completion.status != IBV_WC_SUCCESS) {
    check_failure(completion.status, receives_failed_);
    return;
  }
  expect(!receives_failed_, "a receive succeeded after one had failed");
  expect(completion.byte_len == request.data.size(), "wrong length in a receive completion");
  expect(completion.opcode == (is_send(request.opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM),
         "wrong opcode in a receive completion");
  expect(has_immediate(request.opcode)
             ? completion.wc_flags == IBV_WC_WITH_IMM && completion.imm_data == request.immediate
             : completion.wc_flags == 0,
         "wrong immediate");
  const Buffer got = gather(receive.ranges);
  Buffer wanted = is_send(request.opcode) ? request.data : Buffer{};
  wanted.resize(got.size(), untouched);
  expect(got == wanted, "a receive holds the wrong bytes");
  ++receives_succeeded_;
}

bool Stream::is_finished() const { return requester_.discarded || completed_ == requests_.size(); }

/// Whether the target is `before` with some leading part of a WRITE, but not its last byte.
bool Stream::is_partly_written(const Request& request, const Buffer& before) const {
  if (!is_write(request.opcode) || request.flawed || request.data.empty()) return false;
  Buffer expected = before;
  for (std::size_t at = 0;
       at + 1 < request.data.size() && target_[request.offset + at] == request.data[at]; ++at) {
    expected[request.offset + at] = request.data[at];
  }
  return std::ranges::equal(expected, target_);
}

std::size_t Stream::unconfirmed() const {
  return std::ranges::count_if(std::span{receives_}.first(receives_succeeded_),
                               [&](const Receive& each) { return each.request >= succeeded_; });
}

void Stream::verify() const {
  // Only its receiver could answer a READ again, and what follows one that is lost is flushed.
  expect(!has_timed_out_ || responder_.has_forgotten || unconfirmed() == 0 ||
             has_result(requests_[succeeded_].opcode) ||
             requests_[succeeded_].opcode == IBV_WR_ATOMIC_WRITE,
         "a message was delivered, and timed out at its sender");
  expect(!allowed_.empty() || succeeded_ == requests_.size(), "a healthy connection fell short");
  const auto delivered =
      std::ranges::count_if(std::span{requests_}.first(succeeded_),
                            [](const Request& r) { return needs_receive(r.opcode); });
  expect(responder_.discarded || std::cmp_greater_equal(receives_succeeded_, delivered),
         "a send succeeded and was never received");

  const std::size_t certain = std::max(
      succeeded_, receives_succeeded_ > 0 ? receives_[receives_succeeded_ - 1].request + 1 : 0);
  Buffer state = initial_;
  for (std::size_t count = 0; count < requests_.size() && !requests_[count].flawed; ++count) {
    if (count >= certain &&
        (std::ranges::equal(state, target_) || is_partly_written(requests_[count], state)))
      return;
    execute(requests_[count], state, nullptr);
  }
  expect(std::ranges::equal(state, target_),
         "the target is not what any prefix of the requests would leave");
}

// ---- Disturbances

void Stream::deregister_source() {
  requester_.application->deregister(source_.key);
  for (const Request& request : std::span{requests_}.subspan(completed_)) {
    for (const ibv_sge& range : request.ranges) ledger_.reclaim(range);
  }
}

void Stream::deregister_target() {
  responder_.application->deregister(target_key_);
  ledger_.reclaim(range_of(target_, 0));
}

void Stream::unmap_a_page(bool of_target, bool succeeds) {
  constexpr std::uint64_t page = abi::PageMap::page_size;
  const std::uint64_t start = range_of(of_target ? target_ : source_.bytes, 0).addr;
  const std::uint64_t near = random_.below(of_target ? target_size : source_.used + 1);
  const std::uint64_t first = (start + near) / page * page;
  const Unmapping& call =
      unmapping_.emplace(Unmapping{(of_target ? responder_ : requester_).application,
                                   of_target ? target_key_ : source_.key,
                                   {first, first + page},
                                   succeeds,
                                   1 + random_.below(20)});
  call.application->begin_unmapping(call.key, call.range);
  ledger_.unmap(call.range);
}

void Stream::go_on_unmapping() {
  if (!unmapping_ || unmapping_->polls_left == 0 || --unmapping_->polls_left > 0) return;
  unmapping_->application->end_unmapping(unmapping_->key, unmapping_->range, unmapping_->succeeds);
  if (!unmapping_->succeeds) ledger_.map(unmapping_->range);
}

void Stream::on_discarded() {
  while (unmapping_ && unmapping_->polls_left > 0) go_on_unmapping();
  if (requester_.discarded) {
    for (const Request& request : std::span{requests_}.subspan(completed_)) retire(request);
  }
  if (!responder_.discarded) return;
  ledger_.reclaim(range_of(target_, 0));
  for (const Receive& receive : std::span{receives_}.subspan(receives_completed_)) {
    for (const ibv_sge& range : receive.ranges) ledger_.reclaim(range);
  }
}

}  // namespace spindrift::property
