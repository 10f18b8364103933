// A block keeps its filters in shared memory for its whole life. Each of its warpgroups is a team
// that takes tiles on its own: it fills its halo, then multiplies 128 pixels at a time, reading them
// for each tap straight from the halo. Teams drift apart, and so hide each other's loads and stores.
#include "kernels/common/launch.cuh"
#include "kernels/conv/halo.cuh"
#include "kernels/conv/output.cuh"

namespace myops::kernels {
namespace {

using plan::kOctetsPerStep;
using plan::kWarpgroupSize;

template <class T>
struct Direct {
  plan::DirectConvPlan plan;
  ConvTensor x;
  ConvTensor weight;  // with a negative position stride if flipped
  bool weight_chunks;
  ConvOutput<T> output;
};

#if MYOPS_HAS_WGMMA
// Filters lie as [product][octet][output channel], each a chunk.
template <class T, int kWidth>
__device__ __forceinline__ void load_filters(const Direct<T>& direct, const Bundle& bundle, uint4* filters) {
  const DirectTiling& tiling = direct.plan.tiling;
  const T* const weight = static_cast<const T*>(direct.weight.data);
  const int outputs = direct.plan.widths * kWidth;
  const int thread = threadIdx.y * kWarpgroupSize + threadIdx.x;
  // Four lanes take neighbouring octets, so that they read whole sectors.
  for (int number = thread / 32 * 4 + thread % 4; number < tiling.octets; number += blockDim.y * 16) {
    const Octet octet(tiling, number);
    for (int i = thread % 32 / 4; i < outputs; i += 8) {
      uint4* const to = filters + (i / kWidth * tiling.octets + number) * kWidth + i % kWidth;
      const auto index = [&](int k) {
        return octet.weight_index(tiling, direct.weight, bundle, bundle.first_output + i, k);
      };
      if (direct.weight_chunks && index(0).exists) {
        stage_chunk(to, weight + index(0).value);
      } else {
        Chunk<T> chunk = Chunk<T>::from_words({});
#pragma unroll
        for (int k = 0; k < kOctet; ++k) {
          if (!direct.weight_chunks && index(k).exists) chunk.values[k] = weight[index(k).value];
        }
        chunk.store(to);
      }
    }
  }
}

// One output by its definition, for the rare sum that a zero weight may have turned into NaN.
template <class T>
__device__ __forceinline__ float exact_sum(const Direct<T>& direct, Box pixel, int channel) {
  const DirectTiling& tiling = direct.plan.tiling;
  const plan::BoxWindow& window = tiling.window;
  const T* const x = static_cast<const T*>(direct.x.data) + pixel.n * direct.x.sample_stride +
                     tiling.by_group_outputs.divide(channel) * tiling.group_inputs * direct.x.channel_stride;
  const T* weight = static_cast<const T*>(direct.weight.data) + channel * direct.weight.sample_stride;
  const int64_t offset = direct.output.offset(pixel.n, position_in(window.output, pixel));
  float sum = direct.output.bias(channel, channel + 1) + direct.output.residual(offset, channel);
#pragma unroll 1
  for (Box tap{}; tap.d < window.filter.d; weight += direct.weight.position_stride) {
    const Box at = pixel * window.stride - window.padding + tap * window.dilation;
    const bool inside = contains(window.input, at);
    const T* const values = x + position_in(window.input, at) * direct.x.position_stride;
#pragma unroll 1
    for (int c = 0; c < tiling.group_inputs; ++c) {
      const float value = inside ? convert<float>(values[c * direct.x.channel_stride]) : 0.0F;
      sum += value * convert<float>(weight[c * direct.weight.channel_stride]);
    }
    tap = next_in(window.filter, tap);
  }
  return sum;
}

// `pixel` numbers the first of the thread's two pixels within the tile.
template <class T>
__device__ __forceinline__ void recompute_nans(const Direct<T>& direct, float (&piece)[kPieceSums], Box origin,
                                               int pixel, int first, int end) {
  const DirectTiling& tiling = direct.plan.tiling;
  bool suspect = false;
#pragma unroll
  for (int i = 0; i < kPieceSums; i += 2) suspect |= piece[i] != piece[i] || piece[i + 1] != piece[i + 1];
  if (!suspect) return;
#pragma unroll 1
  for (int i = 0; i < kPieceSums; ++i) {
    const int number = pixel + i / 2 % 2 * 8;
    const Box at = origin + tiling.tile(number);
    const int channel = first + ConvOutput<T>::channel_in_piece(i / 4 * 2 + i % 2);
    if (number >= tiling.tile.size.count() || !contains(tiling.window.output, at) || channel >= end) continue;
    const float sum = exact_sum(direct, at, channel);
#pragma unroll
    for (int k = 0; k < kPieceSums; ++k) piece[k] = k == i ? sum : piece[k];
  }
}
#endif

template <class T, int kWidth>
__global__ void __launch_bounds__(4 * kWarpgroupSize, 1)
    conv_direct_kernel(const __grid_constant__ Direct<T> direct) {
#if MYOPS_HAS_WGMMA
  extern __shared__ __align__(128) char storage[];
  const plan::DirectConvPlan& plan = direct.plan;
  const DirectTiling& tiling = plan.tiling;
  const int outputs = plan.widths * kWidth;
  const Bundle bundle(tiling, plan.slices, outputs);
  uint4* const filters = reinterpret_cast<uint4*>(storage);
  float* const biases = reinterpret_cast<float*>(filters + outputs * tiling.octets);
  // For each step, the halo offsets of octets 0 and 2, for half of the lanes, and then 1 and 3.
  int* const offsets = reinterpret_cast<int*>(biases + outputs);
  const int team = __shfl_sync(~0U, threadIdx.y, 0);
  char* const halo = storage + plan.filter_bytes + team * tiling.halo.bytes;
  const int thread = team * kWarpgroupSize + threadIdx.x;
  const int threads = blockDim.y * kWarpgroupSize;

  for (int i = thread; i < tiling.octets + kOctetsPerStep; i += threads) {
    offsets[i / 4 * 4 + i % 2 * 2 + i / 2 % 2] = i < tiling.real_octets ? Octet(tiling, i).offset(tiling) : 0;
  }
  wait_for_stream();
  load_filters<T, kWidth>(direct, bundle, filters);
  const int tiles = tiling.tiles.size.count();
  int tile = team * gridDim.y + blockIdx.y;
  if (tile < tiles) {
    fill_halo<4>(tiling, direct.x, bundle, tiling.tiles(tile) * tiling.tile.size, halo, threadIdx.x, kWarpgroupSize);
  }
  for (int i = thread; i < outputs; i += threads) {
    biases[i] = direct.output.bias(bundle.first_output + i, bundle.end_output);
  }
  wait_for_own_chunks();
  publish_to_products();
  __syncthreads();

  const int lane = threadIdx.x % 32;
  const int tile_pixels = tiling.tile.size.count();
  while (tile < tiles) {
    const Box origin = tiling.tiles(tile) * tiling.tile.size;
#pragma unroll 1
    for (int pass = 0; pass < tile_pixels; pass += plan::kPassPixels) {
      const int warp_pixel = pass + threadIdx.x / 32 * 16;
      unsigned rows[2];
      PixelPair pixels[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // Each of 16 lanes locates one pixel, and passes it to the lanes that will hold its sums.
        const int number = warp_pixel + 64 * half + lane % 16;
        const Box in_tile = tiling.tile(min(number, tile_pixels - 1));
        const Box at = origin + in_tile;
        rows[half] = shared_address(halo) + tiling.halo.offset(in_tile * tiling.window.stride);
        const int64_t offset = number < tile_pixels && contains(tiling.window.output, at)
                                   ? direct.output.offset(at.n, position_in(tiling.window.output, at))
                                   : -1;
        pixels[half] = {__shfl_sync(~0U, offset, lane / 4), __shfl_sync(~0U, offset, lane / 4 + 8)};
      }

      SharedMatrix b = SharedMatrix::blocks(shared_address(filters), kWidth * kChunkBytes, 128);
#pragma unroll 1
      for (int first = bundle.first_output; first < bundle.end_output; first += kWidth) {
        float sums[2][kWidth / 2];
        direct.output.start(sums, pixels, first, bundle.end_output, [&](int i) {
          return *reinterpret_cast<const float2*>(biases + first - bundle.first_output + i);
        });
        const int2* next = reinterpret_cast<const int2*>(offsets) + lane / 16;
        int2 step = *next;
        pin(sums);
#pragma unroll 1
        for (int octet = 0; octet < tiling.octets; octet += kOctetsPerStep) {
          const RegisterMatrix a[] = {RegisterMatrix::load(rows[0] + step.x), RegisterMatrix::load(rows[1] + step.x),
                                      RegisterMatrix::load(rows[0] + step.y), RegisterMatrix::load(rows[1] + step.y)};
          next += 2;
          step = *next;
          begin_products();
#pragma unroll
          for (int i = 0; i < 4; ++i) multiply_add<T>(sums[i % 2], a[i], b + i / 2 * 2 * kWidth * kChunkBytes);
          end_products();
 wait_for_products<0>();
          b = b + kOctetsPerStep * kWidth * kChunkBytes;
        }
        pin(sums);
        direct.output.finish(sums, pixels, first, bundle.end_output, [&](auto& piece, int half, int channel) {
          if (!plan.has_zero_taps) return;
          recompute_nans(direct, piece, origin, warp_pixel + 64 * half + lane / 4, channel, bundle.end_output);
        });
      }
    }

    tile += blockDim.y * gridDim.y;
    if (tile >= tiles) break;
    meet(1 + team, kWarpgroupSize);
    fill_halo<4>(tiling, direct.x, bundle, tiling.tiles(tile) * tiling.tile.size, halo, threadIdx.x, kWarpgroupSize);
    wait_for_own_chunks();
    meet(1 + team, kWarpgroupSize);
  }
#endif
}

}  // namespace

bool has_tensor_core_conv([[maybe_unused]] const plan::Device& device) {
#ifdef MYOPS_WITH_SM90A
  return device.capability == 90;
#else
  return false;
#endif
}

void conv_direct(const plan::DirectConvPlan& plan, const ConvOperands& operands, const Stream& stream) {
  const DirectTiling& tiling = plan.tiling;
  ConvTensor weight = operands.weight;
  const bool weight_chunks = weight.channel_stride == 1 && tiling.group_inputs % kOctet == 0 && skew_of(weight.data) == 0;
  if (operands.flipped) {
    weight.data = static_cast<uint16_t*>(weight.data) + (tiling.window.filter.count() - 1) * weight.position_stride;
    weight.position_stride = -weight.position_stride;
  }
  with_half_type(operands.type, [&]<class T>(T) {
    const ConvOutput<T> output(operands, tiling.out_channels, tiling.bundle_outputs);
    launch("conv/direct", tiling, plan.launch, stream,
           tiling.width == 32 ? conv_direct_kernel<T, 32> : conv_direct_kernel<T, 64>,
           Direct<T>{plan, operands.x, weight, weight_chunks, output});
  });
}

}  // namespace myops::kernels
