/* A congestion control plug-in: a packet more each round trip, and less by a share after a mark or
 * a loss. With Spindrift installed:
 *
 *   cc -O2 -shared -fPIC -o libaimd.so aimd.c
 *   spindrift lab --rate 1G --cc ./libaimd.so,decrease=0.3 -- ...
 */
#include <spindrift_cc.h>
#include <stdlib.h>
#include <string.h>

struct parameters {
  double decrease; /* 0 until it is set */
};

struct state {
  double decrease;
  double packet;
  double bytes_per_ns;
  double window;
  int64_t round_trip_ns;
  int64_t cut_at_ns;
};

static const char* set_parameter(void* opaque, const char* name, const char* value) {
  struct parameters* parameters = opaque;
  char* end = NULL;
  parameters->decrease = strtod(value, &end);
  if (strcmp(name, "decrease") != 0 || *end != '\0' ||
      !(parameters->decrease > 0 && parameters->decrease < 1)) {
    return "decrease=SHARE, between 0 and 1";
  }
  return NULL;
}

static void start(void* opaque, const struct spindrift_cc_link* link, const void* given) {
  const struct parameters* parameters = given;
  struct state* state = opaque;
  state->decrease = parameters->decrease > 0 ? parameters->decrease : 0.25;
  state->packet = (double)link->packet_bytes;
  state->bytes_per_ns = link->bits_per_second / 8e9;
  state->window = state->bytes_per_ns * (double)link->base_round_trip_ns;
  state->round_trip_ns = link->base_round_trip_ns;
}

static void cut(void* opaque, int64_t now_ns) {
  struct state* state = opaque;
  if (now_ns - state->cut_at_ns < state->round_trip_ns) return; /* it has not taken effect yet */
  state->cut_at_ns = now_ns;
  state->window *= 1 - state->decrease;
  if (state->window < state->packet) state->window = state->packet;
}

static void on_ack(void* opaque, const struct spindrift_cc_ack* ack) {
  struct state* state = opaque;
  state->round_trip_ns = ack->round_trip_ns;
  if (ack->marked_bytes > 0) {
    cut(state, ack->now_ns);
  } else if (state->window < 2 * state->bytes_per_ns * (double)ack->base_round_trip_ns) {
    state->window += state->packet * (double)ack->bytes / state->window;
  }
}

static void on_loss(void* state, int64_t bytes, int64_t now_ns) {
  (void)bytes;
  cut(state, now_ns);
}

static struct spindrift_cc_limits limits(const void* opaque) {
  const struct state* state = opaque;
  return (struct spindrift_cc_limits){.window_bytes = (int64_t)state->window};
}

const struct spindrift_cc_algorithm spindrift_cc = {
    .version = SPINDRIFT_CC_VERSION,
    .name = "aimd",
    .state_size = sizeof(struct state),
    .parameters_size = sizeof(struct parameters),
    .set_parameter = set_parameter,
    .start = start,
    .on_ack = on_ack,
    .limits = limits,
    .on_loss = on_loss,
    .on_cnp = cut,
};
