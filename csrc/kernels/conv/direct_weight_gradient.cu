// A block sums the gradient of its filters over its share of the tiles, in registers: warpgroups
// split the octets, and the matrix product runs over pixels. While one tile is multiplied, the next
// is loaded. A second kernel adds up the blocks' sums in a fixed order.
#include "kernels/common/launch.cuh"
#include "kernels/conv/halo.cuh"

namespace myops::kernels {
namespace {

using plan::kWarpgroupSize;

constexpr int kSumLanes = 8;  // threads that share the partial sums of one weight

struct WeightGradient {
  plan::DirectWeightGradientPlan plan;
  ConvTensor x;
  ConvTensor gradient;
  ConvTensor weight;
  bool gradient_chunks;
  float* partials;  // [share][block column][octet][value][output channel]
};

template <class T, int kWidth>
__global__ void __launch_bounds__(plan::kMaxGradientWarpgroups* kWarpgroupSize, 1)
    conv_weight_gradient_kernel(const __grid_constant__ WeightGradient problem) {
#if MYOPS_HAS_WGMMA
  constexpr int kProducts = plan::octets_per_warpgroup(kWidth) / 8;
  constexpr int kBlockRowBytes = kWidth * kChunkBytes;  // eight pixels of the gradient
  extern __shared__ __align__(128) char storage[];
  const DirectTiling& tiling = problem.plan.tiling;
  const Bundle bundle(tiling, problem.plan.slices, kWidth);
  const int thread = threadIdx.y * kWarpgroupSize + threadIdx.x;
  const int threads = blockDim.y * kWarpgroupSize;
  const int lane = threadIdx.x % 32;
  const int tile_pixels = tiling.tile.size.count();
  const int padded_pixels = plan::round_up(tile_pixels, 16);

  // After a line of zeros come two stages: the halo, the gradient in blocks of 8 pixels by 8
  // channels, and each pixel's place in the halo. Pixels that do not exist read the zeros.
  const int stage_bytes = tiling.halo.bytes + plan::round_up(padded_pixels * (2 * kWidth + 4), 128);
  const auto halo_of = [&](int stage) { return storage + 128 + stage * stage_bytes; };
  const auto gradient_of = [&](int stage) { return halo_of(stage) + tiling.halo.bytes; };
  const auto places_of = [&](int stage) {
    return reinterpret_cast<int*>(gradient_of(stage) + padded_pixels * 2 * kWidth);
  };
  const auto load = [&](int tile, int stage) {
    const Box origin = tiling.tiles(tile) * tiling.tile.size;
    const BoxLoader loader(problem.gradient, bundle.first_output, bundle.end_output - bundle.first_output,
                           tiling.window.output, tiling.tile, origin, [&](int pixel, Box, int octet) {
                             return gradient_of(stage) + pixel / 8 * kBlockRowBytes + octet * 128 +
                                    pixel % 8 * kChunkBytes;
                           });
    if (problem.gradient_chunks) {
      loader.stage(kWidth / kOctet, thread, threads);
    } else {
      loader.template gather<kOctet, 2>(kWidth / kOctet, thread, threads);
    }
    fill_halo<2>(tiling, problem.x, bundle, origin, halo_of(stage), thread, threads);
    for (int pixel = thread; pixel < padded_pixels; pixel += threads) {
      const Box in_tile = tiling.tile(pixel);
      const bool exists = pixel < tile_pixels && contains(tiling.window.output, origin + in_tile);
      places_of(stage)[pixel] = exists ? tiling.halo.offset(in_tile * tiling.window.stride) : -1;
    }
  };

  const int first_octet = threadIdx.y * 8 * kProducts + threadIdx.x / 32 * 2;
  int offsets[kProducts];
#pragma unroll
  for (int i = 0; i < kProducts; ++i) {
    offsets[i] = Octet(tiling, min(first_octet + 8 * i + lane / 8 % 2, tiling.real_octets - 1)).offset(tiling);
  }
  for (int i = thread * kChunkBytes; i < 128 + 2 * stage_bytes; i += threads * kChunkBytes) {
    *reinterpret_cast<uint4*>(storage + i) = {};
  }
  __syncthreads();
  wait_for_stream();

  float sums[kProducts][kWidth / 2] = {};
  const int tiles = tiling.tiles.size.count();
  int stage = 1;
#pragma unroll 1
  for (int next = blockIdx.y; next < tiles + gridDim.y; next += gridDim.y, stage ^= 1) {
    if (next < tiles) load(next, stage ^ 1);
    SharedMatrix b = SharedMatrix::blocks(shared_address(gradient_of(stage)), kBlockRowBytes, 128);
    const int* const places = places_of(stage) + lane % 8 + lane / 16 * 8;
    pin(sums);
#pragma unroll 1
    for (int pixel = 0; pixel < (next == blockIdx.y ? 0 : padded_pixels); pixel += 16) {
      const int place = places[pixel];
      RegisterMatrix a[kProducts];
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        a[i] = RegisterMatrix::load<true>(shared_address(place < 0 ? storage : halo_of(stage) + place + offsets[i]));
      }
      begin_products();
#pragma unroll
      for (int i = 0; i < kProducts; ++i) multiply_add<T, true>(sums[i], a[i], b);
      end_products();
 wait_for_products<0>();
      b = b + 2 * kBlockRowBytes;
    }
    pin(sums);
    wait_for_own_chunks();
    publish_to_products();
    __syncthreads();
  }

  float* const partials = problem.partials + int64_t{blockIdx.y * gridDim.x + blockIdx.x} * tiling.real_octets * kOctet * kWidth;
#pragma unroll
  for (int i = 0; i < kProducts; ++i) {
#pragma unroll
    for (int k = 0; k < kWidth / 2; k += 2) {
      const int octet = first_octet + 8 * i + k / 2 % 2;
      if (octet >= tiling.real_octets) continue;
      *reinterpret_cast<float2*>(partials + (octet * kOctet + lane / 4) * kWidth + k / 4 * 8 + lane % 4 * 2) = {
          sums[i][k], sums[i][k + 1]};
    }
  }
#endif
}

// A block takes one value of one octet. threadIdx.x runs over output channels, and y over shares.
template <class T>
__global__ void conv_weight_gradient_sum_kernel(const __grid_constant__ WeightGradient problem) {
  __shared__ float meeting[kSumLanes][64];
  const DirectTiling& tiling = problem.plan.tiling;
  const Bundle bundle(tiling, problem.plan.slices, tiling.width);
  const auto index = Octet(tiling, blockIdx.y / kOctet)
                         .weight_index(tiling, problem.weight, bundle, bundle.first_output + threadIdx.x,
                                       blockIdx.y % kOctet);
  const int64_t share_size = int64_t{gridDim.x} * gridDim.y * tiling.width;
  const float* const partials = problem.partials + (int64_t{blockIdx.x} * gridDim.y + blockIdx.y) * tiling.width + threadIdx.x;
  wait_for_stream();

  float sum = 0;
#pragma unroll 8
  for (int share = threadIdx.y; share < (index.exists ? problem.plan.shares : 0); share += kSumLanes) {
    sum += partials[share * share_size];
  }
  meeting[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || !index.exists) return;
  for (int i = 1; i < kSumLanes; ++i) sum += meeting[i][threadIdx.x];
  static_cast<T*>(problem.weight.data)[index.value] = convert<T>(sum);
}

}  // namespace

void conv_direct_weight_gradient(const plan::DirectWeightGradientPlan& plan, const ConvOperands& operands,
                                 void* workspace, const Stream& stream) {
  const DirectTiling& tiling = plan.tiling;
  const bool gradient_chunks = operands.y.channel_stride == 1 && skew_of(operands.y.data) == 0 &&
                               (tiling.out_channels | tiling.bundle_outputs) % kOctet == 0;
  const WeightGradient problem{plan, operands.x, operands.y, operands.weight, gradient_chunks,
                               static_cast<float*>(workspace)};
  const auto sum_config = plan::launch_config(stream.device, {plan.launch.grid.x, tiling.real_octets * kOctet},
                                              {1}, {{tiling.width, kSumLanes}});
  with_half_type(operands.type, [&]<class T>(T) {
    launch("conv/direct_weight_gradient", tiling, plan.launch, stream,
           tiling.width == 32 ? conv_weight_gradient_kernel<T, 32> : conv_weight_gradient_kernel<T, 64>, problem);
    launch("conv/weight_gradient_sum", tiling, sum_config, stream, conv_weight_gradient_sum_kernel<T>, problem);
  });
}

}  // namespace myops::kernels
