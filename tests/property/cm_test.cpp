// Connections are made, refused, ended and abandoned at random moments on a bad fabric.
#include <algorithm>
#include <map>
#include <utility>

#include "property/draws.hpp"
#include "property/seeds.hpp"
#include "sim/cm_host.hpp"
#include "sim/fuse.hpp"

namespace spindrift::property {
namespace {

using cm::EventType;

struct CmEnd {
  cm::Identifier* identifier = nullptr;  // until it is destroyed
  std::vector<EventType> events;
  std::optional<cm::Change> receiving;
  std::optional<cm::Change> sending;

  bool has_seen(EventType type) const { return std::ranges::count(events, type) > 0; }
  bool has_ended() const {
    return has_seen(EventType::rejected) || has_seen(EventType::disconnected) ||
           has_seen(EventType::unreachable);
  }
};

/// Its index is its private data, and both its queue pairs' number.
struct Attempt {
  std::array<CmEnd, 2> ends;  // active, passive
  bool was_answered = false;
  bool was_disturbed = false;
};

class CmTrial : NonMovable {
 public:
  explicit CmTrial(std::uint64_t seed)
      : random_(seed),
        world_(harsher(draw_conditions(random_)), random_.next()),
        applications_{sim::CmApplication{world_.add_host(keyed_by_seed(seed))},
                      sim::CmApplication{world_.add_host(keyed_by_seed(seed, {.cores = 2}))}} {}

  sim::World& world() { return world_; }

  /// Returns how many connections were established.
  std::uint64_t run() {
    applications_[1].listen();
    for (int step = 0; step < 60; ++step) {
      if (random_.chance(0.3)) begin();
      if (!attempts_.empty()) act(random_.below(attempts_.size()));
      run_for(random_.up_to(one_of<Duration>(random_, {50us, 5ms, 50ms})));
    }
    run_for(30s);
    for (std::uint32_t index = 0; index < attempts_.size(); ++index) answer(index);
    run_for(300s);
    for (const Attempt& attempt : attempts_) check(attempt);

    for (sim::CmApplication& application : applications_)
      application.manager.destroy_all(application);
    world_.run_for(300s);
    for (const sim::CmApplication& application : applications_) {
      expect(application.manager.connection_count() + application.manager.identifier_count() == 0,
             "a connection or an identifier leaked");
    }
    return applications_[1].manager.counters().established;
  }

 private:
  fabric::Conditions harsher(fabric::Conditions conditions) {
    conditions.loss *= one_of(random_, {1, 4});
    return conditions;
  }

  static cm::Parameters parameters_for(std::uint32_t index) {
    return {.qp = index, .private_data = {static_cast<std::uint8_t>(index)}};
  }

  void begin() {
    const auto index = static_cast<std::uint32_t>(attempts_.size());
    cm::Identifier& active =
        applications_[0].connect(applications_[1].address, parameters_for(index));
    attempts_.emplace_back().ends[0].identifier = &active;
    index_of_[&active] = index;
  }

  static void take_attributes(CmEnd& end) {
    end.receiving = end.identifier->attributes_for(IBV_QPS_RTR);
    end.sending = end.identifier->attributes_for(IBV_QPS_RTS);
  }

  /// A refusal is an application's ordinary way of learning that the peer has given up.
  static void unless_too_late(const Attempt& attempt, auto&& action) {
    try {
      action();
    } catch (const std::system_error&) {
      expect(attempt.was_disturbed, "a call failed on a connection that nobody had ended");
    }
  }

  void answer(std::uint32_t index) {
    Attempt& attempt = attempts_[index];
    CmEnd& passive = attempt.ends[1];
    if (passive.identifier == nullptr || std::exchange(attempt.was_answered, true)) return;
    const bool rejects = random_.chance(0.2);
    unless_too_late(attempt, [&] {
      if (rejects) return passive.identifier->reject(0, {});
      take_attributes(passive);
      passive.identifier->accept(parameters_for(index), 1);
    });
    if (rejects) destroy(attempt, 1);
  }

  void destroy(Attempt& attempt, std::size_t side) {
    attempt.was_disturbed = true;
    applications_.at(side).manager.destroy(
        *std::exchange(attempt.ends.at(side).identifier, nullptr));
  }

  void act(std::uint32_t index) {
    Attempt& attempt = attempts_[index];
    const std::size_t side = random_.below(2);
    const CmEnd& end = attempt.ends.at(side);
    if (random_.chance(0.7)) return answer(index);
    if (end.identifier == nullptr) return;
    if (random_.chance(0.3)) return destroy(attempt, side);
    if (!end.has_seen(EventType::established)) return;
    attempt.was_disturbed = true;
    end.identifier->disconnect();
  }

  void on_request(const cm::Event& event) {
    const std::uint32_t index = event.parameters.private_data.at(0);
    Attempt& attempt = attempts_.at(index);
    if (!attempt.ends[1].events.empty()) {
      // A rejection may be lost until time-wait is over, and the request is then heard anew.
      expect(attempt.was_disturbed, "one request was reported twice");
      return applications_[1].manager.destroy(*event.subject);
    }
    attempt.ends[1] = {event.subject, {event.type}, {}, {}};
    index_of_[event.subject] = index;
  }

  void on_event(std::size_t side, const cm::Event& event) {
    if (event.type == EventType::connect_request) return on_request(event);
    Attempt& attempt = attempts_.at(index_of_.at(event.subject));
    CmEnd& end = attempt.ends.at(side);
    expect(!end.has_seen(event.type), "an event came twice");
    expect(!end.has_ended() || event.type == EventType::time_wait_exit,
           "an event came after the end");
    end.events.push_back(event.type);
    if (event.type != EventType::connect_response) return;
    unless_too_late(attempt, [&] {
      take_attributes(end);
      end.identifier->establish();
      end.events.push_back(EventType::established);
    });
  }

  void run_for(Duration length) {
    const auto read_events = [this] {
      for (std::size_t side = 0; side < 2; ++side) {
        while (!applications_.at(side).empty()) on_event(side, applications_.at(side).next());
      }
      return false;
    };
    world_.run_until(read_events, length);
  }

  static void check(const Attempt& attempt) {
    const auto& [active, passive] = attempt.ends;
    for (const CmEnd& end : attempt.ends) {
      const bool is_established = end.has_seen(EventType::established);
      expect(is_established || !end.has_seen(EventType::disconnected),
             "disconnected, but never connected");
      expect(attempt.was_disturbed || (is_established && !end.has_ended()), "a connection failed");
      // One that was never accepted hears nothing, and its accept fails.
      const bool is_listening =
          end.identifier != nullptr && (&end == &active || end.events.size() > 1);
      expect(!attempt.was_disturbed || !is_listening || end.has_ended(), "an end was left hanging");
    }
    if (!active.sending || !active.receiving || !passive.sending || !passive.receiving) return;
    expect(
        active.sending->attributes.sq_psn == passive.receiving->attributes.rq_psn &&
            passive.sending->attributes.sq_psn == active.receiving->attributes.rq_psn &&
            active.receiving->attributes.dest_qp_num == passive.receiving->attributes.dest_qp_num,
        "the two ends' queue pairs do not match");
  }

  Random random_;
  sim::World world_;
  std::array<sim::CmApplication, 2> applications_;
  std::vector<Attempt> attempts_;
  std::map<const cm::Identifier*, std::uint32_t> index_of_;
};

TEST_CASE("connections meet the same fates when allocations fail", "[property]") {
  std::size_t failures = 0;
  const auto run = [&](std::uint64_t seed) {
    CmTrial trial{seed};
    const sim::Shortages shortages{trial.world(), sim::Shortages::draw(seed, 200ms)};
    trial.run();
    failures += shortages.failures();
  };
  if (for_seeds(500, run)) CHECK(failures > 500);
}

TEST_CASE("both ends of a connection agree on its fate, and nothing is left", "[property]") {
  std::uint64_t established = 0;
  if (for_seeds(1000, [&](std::uint64_t seed) { established += CmTrial{seed}.run(); })) {
    CHECK(established > 5000);
  }
}

}  // namespace
}  // namespace spindrift::property
