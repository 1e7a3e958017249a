// A verbs program that gives the control plane much to do.
//
//   control-load hold COUNT       makes that many connected queue pairs, prints its pid and waits
//   control-load register COUNT   registers and deregisters memory that many times
#include <infiniband/verbs.h>
#include <unistd.h>

#include <iostream>
#include <string>
#include <system_error>
#include <vector>

namespace {

template <class Object>
Object* made(Object* object) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category());
  return object;
}

void check(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category());
}

/// Its objects last as long as the process.
class Host {
 public:
  Host() { check(ibv_query_gid(context_, 1, 0, &gid_)); }

  /// The queue pair is its own peer.
  void add_qp() const {
    ibv_qp_init_attr recipe{nullptr, cq_, cq_, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
    ibv_qp* qp = made(ibv_create_qp(pd_, &recipe));
    ibv_qp_attr wanted{};
    wanted.port_num = wanted.ah_attr.port_num = wanted.ah_attr.is_global = 1;
    wanted.ah_attr.grh.dgid = gid_;
    wanted.path_mtu = IBV_MTU_1024;
    wanted.dest_qp_num = qp->qp_num;
    const auto step = [&](ibv_qp_state state, int mask) {
      wanted.qp_state = state;
      check(ibv_modify_qp(qp, &wanted, IBV_QP_STATE | mask));
    };
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void register_once(std::vector<char>& memory) const {
    check(
        ibv_dereg_mr(made(ibv_reg_mr(pd_, memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE))));
  }

 private:
  ibv_context* context_ = made(ibv_open_device(made(*made(ibv_get_device_list(nullptr)))));
  ibv_pd* pd_ = made(ibv_alloc_pd(context_));
  ibv_cq* cq_ = made(ibv_create_cq(context_, 16, nullptr, nullptr, 0));
  ibv_gid gid_{};
};

void hold(int count) {
  const Host host;
  while (count-- > 0) host.add_qp();
  std::cout << ::getpid() << '\n' << std::flush;
  ::pause();
}

void register_often(int count) {
  const Host host;
  // A deregistration concerns only the cores that have one of the context's queue pairs.
  constexpr int max_cores = 16;
  for (int made_so_far = 0; made_so_far < max_cores; ++made_so_far) host.add_qp();
  std::vector<char> memory(1 << 20);
  while (count-- > 0) host.register_once(memory);
}

}  // namespace

int main(int count, char** arguments) {
  try {
    const std::vector<std::string> words(arguments + 1, arguments + count);
    if (words.size() != 2 || (words[0] != "hold" && words[0] != "register"))
      throw std::invalid_argument("expected `hold COUNT` or `register COUNT`");
    (words[0] == "hold" ? hold : register_often)(std::stoi(words[1]));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "control-load: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
