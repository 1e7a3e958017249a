// An ordinary MPI program: allreduce and alltoall from 4 bytes to 16 MiB, with every value checked.
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

using Values = std::vector<std::uint32_t>;

std::uint32_t value_at(std::size_t index, int rank) {
  return static_cast<std::uint32_t>(index * 2654435761U) ^ static_cast<std::uint32_t>(rank) << 20;
}

/// Returns how many values came out wrong.
std::size_t run_collectives(std::size_t count, int rank, int ranks) {
  Values ours(count);
  for (std::size_t index = 0; index < count; ++index) ours[index] = value_at(index, rank);
  Values sums(count);
  MPI_Allreduce(ours.data(), sums.data(), static_cast<int>(count), MPI_UINT32_T, MPI_SUM,
                MPI_COMM_WORLD);
  const std::size_t share = count / ranks;
  Values gathered(count);
  MPI_Alltoall(ours.data(), static_cast<int>(share), MPI_UINT32_T, gathered.data(),
               static_cast<int>(share), MPI_UINT32_T, MPI_COMM_WORLD);

  std::size_t wrong = 0;
  for (std::size_t index = 0; index < count; ++index) {
    std::uint32_t sum = 0;
    for (int other = 0; other < ranks; ++other) sum += value_at(index, other);
    if (sums[index] != sum) ++wrong;
  }
  for (int other = 0; other < ranks; ++other) {
    for (std::size_t index = 0; index < share; ++index) {
      if (gathered[other * share + index] != value_at(rank * share + index, other)) ++wrong;
    }
  }
  return wrong;
}

}  // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::size_t wrong = 0;
  for (std::size_t bytes = 4; bytes <= 16 << 20; bytes *= 4) {
    wrong += run_collectives(bytes / sizeof(std::uint32_t), rank, ranks);
  }
  std::printf("rank %d of %d: %zu wrong\n", rank, ranks, wrong);
  MPI_Finalize();
  return wrong == 0 ? 0 : 1;
}
