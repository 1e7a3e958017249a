// One rank of an ordinary Gloo program: two allreduce algorithms over the ibverbs transport, from
// 4 bytes to 4 MiB, with every value checked. The ranks meet in an empty directory.
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>
#include <vector>

namespace {

constexpr int most_values = 1 << 20;

std::uint32_t value_at(int index, int rank, int round) {
  return static_cast<std::uint32_t>(index + round) * 2654435761U ^ static_cast<std::uint32_t>(rank)
                                                                       << 20;
}

/// Gloo's algorithms return with sends outstanding, and abort if they are destroyed before those
/// have completed. A pair's sends complete in order, so one more finds their end.
void await_last_sends(gloo::Context& context) {
  const int slot = context.nextSlot();
  for (int peer = 0; peer < context.size; ++peer) {
    if (peer == context.rank) continue;
    int ours = 0;
    int theirs = 0;
    const auto out = context.getPair(peer)->createSendBuffer(slot, &ours, sizeof(ours));
    const auto in = context.getPair(peer)->createRecvBuffer(slot, &theirs, sizeof(theirs));
    out->send();
    out->waitSend();
    in->waitRecv();
  }
}

/// Returns how many values came out wrong.
template <template <typename> class Allreduce>
int check(const std::shared_ptr<gloo::Context>& context, int count) {
  std::vector<std::uint32_t> values(count);
  Allreduce<std::uint32_t> allreduce(context, {values.data()}, count);
  int wrong = 0;
  for (int round = 0; round < 2; ++round) {
    for (int index = 0; index < count; ++index)
      values[index] = value_at(index, context->rank, round);
    allreduce.run();
    for (int index = 0; index < count; ++index) {
      std::uint32_t sum = 0;
      for (int rank = 0; rank < context->size; ++rank) sum += value_at(index, rank, round);
      if (values[index] != sum) ++wrong;
    }
  }
  await_last_sends(*context);
  return wrong;
}

int run(int rank, int ranks, const std::string& directory) {
  const auto names = gloo::transport::ibverbs::getDeviceNames();
  const auto name = names.empty() ? "" : names[rank % names.size()];
  auto device = gloo::transport::ibverbs::CreateDevice({.name = name, .port = 1, .index = 0});
  gloo::rendezvous::FileStore store(directory);
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
  context->connectFullMesh(store, device);

  int wrong = 0;
  for (int count = 1; count <= most_values; count *= 32) {
    wrong += check<gloo::AllreduceRing>(context, count);
    wrong += check<gloo::AllreduceRingChunked>(context, count);
  }
  std::printf("rank %d of %d on %s: %d wrong\n", rank, ranks, name.c_str(), wrong);
  return wrong == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) {
    std::fputs("usage: gloo-allreduce DIRECTORY RANKS RANK\n", stderr);
    return 2;
  }
  return run(std::stoi(arguments[3]), std::stoi(arguments[2]), arguments[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gloo-allreduce: %s\n", error.what());
  return 1;
}
