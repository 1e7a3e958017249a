// An ordinary MPI program: allreduce and alltoall from 4 bytes to 16 MiB, with every value checked.
// Given `churn`, it sends from memory that keeps coming and going, as registration caches must
// follow.
#include <malloc.h>
#include <mpi.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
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

std::size_t exchange(std::span<std::uint32_t> values, std::size_t salt, int rank) {
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] = rank == 0 ? value_at(index + salt, 0) : 0;
  const auto count = static_cast<int>(values.size());
  if (rank == 0) MPI_Send(values.data(), count, MPI_UINT32_T, 1, 0, MPI_COMM_WORLD);
  if (rank == 1)
    MPI_Recv(values.data(), count, MPI_UINT32_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < values.size(); ++index)
    wrong += values[index] != value_at(index + salt, 0) ? 1 : 0;
  return wrong;
}

std::size_t run_churn(int rank) {
  constexpr std::size_t size = 2 << 20;
  constexpr std::size_t count = size / sizeof(std::uint32_t);
  std::size_t wrong = 0;
  for (std::size_t round = 0; round < 20; ++round) {
    // In turn, the block is mapped alone and is at the end of the heap.
    ::mallopt(M_MMAP_THRESHOLD, round % 2 == 0 ? size / 2 : 2 * size);
    auto* block = static_cast<std::uint32_t*>(std::malloc(size));
    for (std::size_t use = 0; use < 2; ++use) wrong += exchange({block, count}, round + use, rank);
    std::free(block);

    auto* pages = static_cast<std::uint32_t*>(
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    wrong += exchange({pages, count}, round, rank);
    ::madvise(pages, size / 4, MADV_DONTNEED);
    wrong += exchange({pages, count}, round + 1, rank);
    ::munmap(pages + count / 2, size / 2);
    wrong += exchange({pages, count / 2}, round + 2, rank);
    ::munmap(pages, size / 2);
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
  const bool churns = count > 1;
  std::size_t wrong = churns ? run_churn(rank) : 0;
  for (std::size_t bytes = 4; !churns && bytes <= 16 << 20; bytes *= 4) {
    wrong += run_collectives(bytes / sizeof(std::uint32_t), rank, ranks);
  }
  std::printf("rank %d of %d: %zu wrong\n", rank, ranks, wrong);
  MPI_Finalize();
  return wrong == 0 ? 0 : 1;
}
