#include "host/pci/vhost/translator.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace spindrift::pci::vhost {
namespace {

constexpr std::size_t max_mailbox_misses = 8;
constexpr std::size_t max_imports = 4096;
constexpr std::size_t max_ranges_ahead = 256;
/// A miss keeps QEMU busy for some 100 µs, and much of a large region may never be touched.
constexpr std::uint64_t import_prefetch = 64 << 20;
constexpr std::uint64_t read_ahead = 1 << 20;
constexpr int max_pages_skipped = 1024;

}  // namespace

std::byte* Translator::reach(std::uint64_t address, bool is_write) {
  const Access access{page_of(address), is_write};
  if (address >= io_address_limit) {
    refusal_ = access.page;
    return nullptr;
  }
  std::byte* const found = iotlb_.find(address, is_write);
  if (found == nullptr && for_mailbox_.size() < max_mailbox_misses &&
      std::ranges::count(for_mailbox_, access) == 0) {
    for_mailbox_.push_back(access);
    has_new_want_ = true;
  }
  return found;
}

void Translator::import(AddressRange range, bool is_writable) {
  forget_refusals();
  range = range & AddressRange{0, io_address_limit};
  if (!has_host_ || range.empty()) return;
  const Import added{{page_of(range.start), page_of(range.end + io_page - 1)}, is_writable};
  auto old = imports_.upper_bound(added.pages.start);
  while (old != imports_.end() && old->second.pages.start < added.pages.end)
    old = imports_.erase(old);
  if (imports_.size() == max_imports)
    imports_.erase(old != imports_.end() ? old : imports_.begin());
  imports_.emplace(added.pages.end, added);
  look_ahead(added, import_prefetch);
}

void Translator::stop_looking_ahead() {
  ahead_.clear();
  before_mail_ = unanswered_.size();
}

void Translator::admit_host() {
  has_host_ = true;
  forget_refusals();
}

void Translator::forget_host() {
  has_host_ = false;
  imports_.clear();
  flush();
}

const Translator::Import* Translator::import_at(std::uint64_t page) const {
  const auto found = imports_.upper_bound(page);
  return found != imports_.end() && found->second.pages.contains(page) ? &found->second : nullptr;
}

void Translator::look_ahead(Import import, std::uint64_t max_size) {
  import.pages.end = std::min(import.pages.end, import.pages.start + max_size);
  if (!ahead_.empty() && ahead_.front().pages.contains(import.pages.start) &&
      ahead_.front().is_writable == import.is_writable && ahead_.front().pages.size() <= max_size) {
    ahead_.pop_front();  // A stream of misses needs only its latest.
  }
  if (ahead_.size() == max_ranges_ahead) ahead_.pop_back();
  ahead_.push_front(import);
}

bool Translator::settle_demands() {
  for (Demand& demand : demands_.slots) {
    if (demand.state != Demand::State::asked) continue;
    std::uint64_t page = demand.pages.start;
    while (page < demand.pages.end && iotlb_.find(page, demand.is_write) != nullptr)
      page += io_page;
    if (page >= demand.pages.end) {
      demand.state = Demand::State::idle;
      has_settled_ = true;
    } else if (!has_host_) {
      refuse(demand, page, demands_.era);
    }
  }
  return std::exchange(has_settled_, false);
}

/// A page has one miss at a time, so that an update cannot be taken for that of another right.
bool Translator::must_ask(Access access) const {
  return iotlb_.find(access.page, access.is_write) == nullptr &&
         std::ranges::none_of(unanswered_,
                              [&](const Miss& miss) { return miss.access.page == access.page; });
}

std::optional<IotlbMessage> Translator::next_miss() {
  if (unanswered_.size() == max_unanswered) return {};
  std::erase_if(for_mailbox_,
                [&](Access each) { return iotlb_.find(each.page, each.is_write) != nullptr; });
  const auto own = std::ranges::find_if(for_mailbox_, [&](Access each) { return must_ask(each); });
  std::optional<Access> access = own != for_mailbox_.end() ? *own : next_for_core();
  if (!access) access = next_ahead();
  if (!access) return {};
  unanswered_.push_back({*access, demands_.era});
  return IotlbMessage{.address = access->page,
                      .rights = access->is_write ? IotlbMessage::write : IotlbMessage::read,
                      .type = IotlbMessage::Type::miss};
}

std::optional<Translator::Access> Translator::next_for_core() {
  if (!has_host_) return {};
  for (std::size_t i = 0; i < demands_.slots.size(); ++i, ++next_demand_) {
    const Demand& demand = demands_.slots[next_demand_ % demands_.slots.size()];
    if (demand.state != Demand::State::asked) continue;
    for (std::uint64_t page = demand.pages.start; page < demand.pages.end; page += io_page) {
      if (!must_ask({page, demand.is_write})) continue;
      const Import* const import = import_at(page);
      if (import == nullptr) return Access{page, demand.is_write};
      look_ahead({{page, import->pages.end}, import->is_writable}, read_ahead);
      // A page that is read and later written would otherwise miss twice.
      return Access{page, demand.is_write || import->is_writable};
    }
  }
  return {};
}

std::optional<Translator::Access> Translator::next_ahead() {
  for (int skipped = 0; !ahead_.empty() && skipped < max_pages_skipped; ++skipped) {
    Import& first = ahead_.front();
    const Access access{first.pages.start, first.is_writable};
    first.pages.start += io_page;
    if (first.pages.empty()) ahead_.pop_front();
    if (must_ask(access)) return access;
  }
  return {};
}

void Translator::on_update(const IotlbMessage& update) {
  // QEMU also sends some unasked. They do not tell what the IOMMU allows, and are left out.
  if (!unanswered_.empty() && unanswered_.front().access.page - update.address < update.size)
    unanswered_.front().update = update;
}

void Translator::on_reply(bool is_granted, const MemoryTable& memory) {
  if (unanswered_.empty()) throw std::runtime_error("it has answered a miss that was not sent");
  const Miss miss = unanswered_.front();
  unanswered_.pop_front();
  if (before_mail_ > 0) --before_mail_;
  if (!miss.is_stale && !(is_granted && grant(miss, memory))) refuse(miss);
}

/// An update always claims both rights, but the IOMMU has checked only the one that was asked for.
bool Translator::grant(const Miss& miss, const MemoryTable& memory) {
  const auto [asked, is_write] = miss.access;
  if (!miss.update) return false;
  const IotlbMessage& update = *miss.update;
  if ((update.rights & (is_write ? IotlbMessage::write : IotlbMessage::read)) == 0) return false;
  // Of a page of 1 GiB, only one leaf is taken.
  const std::uint64_t leaf = asked - asked % Iotlb::leaf_span;
  for (std::uint64_t page = std::max(leaf, page_of(update.address)); page < leaf + Iotlb::leaf_span;
       page += io_page) {
    const std::uint64_t offset = page - update.address;
    if (update.size < io_page || offset > update.size - io_page) break;
    std::byte* const here = memory.find(update.frontend_address + offset, io_page);
    if (here != nullptr && reinterpret_cast<std::uintptr_t>(here) % io_page == 0)
      iotlb_.insert(page, here, is_write);
  }
  return iotlb_.find(asked, is_write) != nullptr;
}

void Translator::refuse(const Miss& miss) {
  const std::uint64_t page = miss.access.page;
  if (std::erase(for_mailbox_, miss.access) > 0) refusal_ = page;
  // The import was false, or has been unmapped. A demand for less is now asked as it is.
  if (const Import* const import = import_at(page)) {
    const AddressRange pages = import->pages;
    imports_.erase(pages.end);
    std::erase_if(ahead_, [&](const Import& each) { return pages.contains(each.pages.start); });
  }
  std::erase_if(ahead_, [&](const Import& each) {
    return each.pages.start - page <= max_unanswered * io_page;
  });
  for (Demand& demand : demands_.slots) {
    if (demand.state == Demand::State::asked && demand.is_write == miss.access.is_write &&
        demand.pages.contains(page)) {
      refuse(demand, page, miss.era);
    }
  }
}

void Translator::refuse(Demand& demand, std::uint64_t page, std::uint64_t era) {
  demand.refused_page = page;
  demand.refused_in_era = era;
  demand.state = Demand::State::refused;
  has_settled_ = true;
}

void Translator::invalidate(AddressRange range) {
  iotlb_.remove(range);
  for (Miss& miss : unanswered_) miss.is_stale |= miss.update.has_value();
  std::erase_if(ahead_, [&](const Import& each) { return range.contains(each.pages.start); });
}

void Translator::forget_misses() {
  unanswered_.clear();
  before_mail_ = 0;
}

void Translator::flush() {
  iotlb_.clear();
  for (Miss& miss : unanswered_) miss.is_stale = true;
  for_mailbox_.clear();
  refusal_.reset();
  ahead_.clear();
}

}  // namespace spindrift::pci::vhost
