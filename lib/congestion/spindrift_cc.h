/* SPDX-License-Identifier: Apache-2.0
 *
 * Congestion control for Spindrift, as a shared library: `spindrift lab --cc ./libmine.so`.
 *
 * The library defines one object, `spindrift_cc`. The engine keeps `state_size` zeroed bytes for
 * each channel or plain queue pair, and never makes two calls on one state at once. Different
 * states may be on different threads. The calls are on the packet path, and must not block.
 *
 * Times are in nanoseconds from an arbitrary start, and are virtual in the simulator. A packet
 * counts as its payload plus 96 bytes. Within a version, the structures that the engine passes may
 * grow at their ends, except for spindrift_cc_hop. Later engines go on loading this version.
 */
#ifndef SPINDRIFT_CC_H
#define SPINDRIFT_CC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPINDRIFT_CC_VERSION 1

struct spindrift_cc_link {
  double bits_per_second;
  int64_t packet_bytes;
  int64_t base_round_trip_ns; /* what to plan for until an acknowledgement says more */
  double weight;
};

struct spindrift_cc_ack {
  int64_t now_ns;
  int64_t bytes;              /* newly acknowledged; 0 if a probe only measured the round trip */
  int64_t marked_bytes;       /* those of them that met congestion */
  int64_t bytes_in_flight;    /* afterwards */
  int64_t round_trip_ns;      /* the latest, less the receiver's delay */
  int64_t base_round_trip_ns; /* the least so far, but no less than the link's */
  int64_t receiver_delay_ns;
  int32_t window_limited; /* at least half the window was in use */
};

/* What a switch said of the link by which a probe left it. */
struct spindrift_cc_hop {
  uint32_t node;
  uint32_t port;
  int64_t time_ns; /* on the switch's clock */
  int64_t queue_bytes;
  double bits_per_second;
  uint32_t bytes_sent; /* wraps */
};

struct spindrift_cc_limits {
  int64_t window_bytes;   /* a packet may start while fewer are in flight; at least 1 is used */
  double bits_per_second; /* 0 for no pacing */
};

/* Functions marked as optional may be null. */
struct spindrift_cc_algorithm {
  uint32_t version; /* SPINDRIFT_CC_VERSION */
  const char* name;
  size_t state_size;      /* aligned as by malloc; up to 1 MiB */
  size_t parameters_size; /* the same; shared by all states, and zeroed at first */

  /* Optional. Called for each NAME=VALUE, before any start(). Returns null if it takes them, and
   * otherwise a text that says what it expected. */
  const char* (*set_parameter)(void* parameters, const char* name, const char* value);

  void (*start)(void* state, const struct spindrift_cc_link* link, const void* parameters);
  void (*on_ack)(void* state, const struct spindrift_cc_ack* ack);
  struct spindrift_cc_limits (*limits)(const void* state);

  /* All optional. */
  void (*on_loss)(void* state, int64_t bytes, int64_t now_ns);
  void (*on_timeout)(void* state, int64_t now_ns); /* neither data nor a probe was answered */
  void (*on_cnp)(void* state, int64_t now_ns);     /* how a plain RoCEv2 peer reports marks */
  void (*on_sent)(void* state, int64_t bytes);
  void (*on_time)(void* state, int64_t now_ns); /* before each burst; it stands in for timers */
  /* With this one, the engine sends probes, and uses its default where they bring nothing. */
  void (*on_telemetry)(void* state, const struct spindrift_cc_hop* hops, size_t count,
                       int64_t now_ns);
};

__attribute__((visibility("default"))) extern const struct spindrift_cc_algorithm spindrift_cc;

#ifdef __cplusplus
}
#endif

#endif
