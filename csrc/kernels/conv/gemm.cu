// The convolution as a matrix product of pixels by filters, whose left side is never built: the
// tensor memory accelerator gathers each tap of 128 pixels straight into a ring of stages.
//
// A block lives as long as the kernel. One thread feeds the ring. Two warpgroups take the block's
// tiles in turn, so that one multiplies while the other activates and stores.
#include "kernels/common/launch.cuh"
#include "kernels/conv/output.cuh"
#include "kernels/conv/tensor_maps.h"

namespace myops::kernels {
namespace {

using plan::Box;
using plan::kGemmChannels;
using plan::kGemmPixels;
using plan::kWarpgroupSize;

template <class T>
struct Gemm {
  CUtensorMap x;
  CUtensorMap weight;
  plan::GemmConvPlan plan;
  plan::BoxIndexer<plan::Divider<int>> locate;  // numbers the output pixels
  plan::Divider<int> by_column_tiles;
  int positions;  // in one sample of y
  plan::Divider<int> by_positions;
  bool flipped;
  ConvTensor y;
  ConvOutput<T, false> output;
};

#if MYOPS_HAS_WGMMA
constexpr int kRowBytes = 2 * kGemmChannels;

// A position in the ring of stages, each of which has a barrier for being full and one for empty.
struct Ring {
  __device__ __forceinline__ unsigned full() const { return barriers + 16 * stage; }
  __device__ __forceinline__ unsigned empty() const { return full() + 8; }

  __device__ __forceinline__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    lap ^= 1;
  }

  unsigned barriers;
  int stages;
  int stage = 0;
  unsigned lap = 0;
};

__device__ __forceinline__ void await(unsigned barrier, unsigned lap) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra again; }" ::"r"(barrier),
      "r"(lap)
      : "memory");
}

__device__ __forceinline__ void load_pixels(const CUtensorMap& map, int dims, unsigned to,
                                            unsigned barrier, int channel, Box at, Box tap) {
  const auto narrow = [](int offset) { return static_cast<uint16_t>(offset); };
#define MYOPS_IM2COL(rank) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
  if (dims == 1) {
    asm volatile(MYOPS_IM2COL("3d") "[%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(channel), "r"(at.w), "r"(at.n), "h"(narrow(tap.w))
                 : "memory");
  } else if (dims == 2) {
    asm volatile(MYOPS_IM2COL("4d") "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(channel), "r"(at.w), "r"(at.h), "r"(at.n),
                 "h"(narrow(tap.w)), "h"(narrow(tap.h))
                 : "memory");
  } else {
    asm volatile(
        MYOPS_IM2COL("5d") "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(at.w), "r"(at.h), "r"(at.d), "r"(at.n),
        "h"(narrow(tap.w)), "h"(narrow(tap.h)), "h"(narrow(tap.d))
        : "memory");
  }
#undef MYOPS_IM2COL
}

template <class T, int kWidth>
__device__ __forceinline__ void feed(const Gemm<T>& gemm, unsigned stages, Ring ring) {
  constexpr int kStageBytes = (kGemmPixels + kWidth) * kRowBytes;
  const plan::GemmConvPlan& plan = gemm.plan;
  const plan::BoxWindow& window = plan.window;
  const int taps = window.filter.count();
  for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    const int row_tile = gemm.by_column_tiles.divide(tile);
    const int first_filter = (tile - row_tile * plan.column_tiles) * kWidth;
    const Box at = gemm.locate(row_tile * kGemmPixels) * window.stride - window.padding;
    Box tap{};
    for (int number = 0; number < taps; ++number, tap = next_in(window.filter, tap)) {
      for (int channel = 0; channel < plan.in_channels; channel += kGemmChannels, ring.advance()) {
        const unsigned to = stages + ring.stage * kStageBytes;
        await(ring.empty(), ring.lap ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(ring.full()),
                     "n"(kStageBytes)
                     : "memory");
        load_pixels(gemm.x, plan.spatial_dims, to, ring.full(), channel, at, tap * window.dilation);
        asm volatile(
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
            "[%1, {%3, %4, %5}], [%2];" ::"r"(to + kGemmPixels * kRowBytes),
            "l"(&gemm.weight), "r"(ring.full()), "r"(channel),
            "r"(gemm.flipped ? taps - 1 - number : number), "r"(first_filter)
            : "memory");
      }
    }
  }
}

template <class T, int kWidth>
__device__ __forceinline__ void consume(const Gemm<T>& gemm, unsigned stages, Ring ring,
                                        int consumer, char* scratch) {
  constexpr int kStageBytes = (kGemmPixels + kWidth) * kRowBytes;
  const plan::GemmConvPlan& plan = gemm.plan;
  const int all_pixels = plan.window.output.count();
  const auto skip_tile = [&] {
    const int stage = ring.stage + plan.steps;
    ring.stage = stage % ring.stages;
    ring.lap ^= stage / ring.stages & 1;
  };
  const auto release = [](unsigned barrier) {
    if (threadIdx.x % 32 == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  };
  if (consumer == 1) skip_tile();
  // They are loaded a tile early, since nothing else would hide the wait.
  T next_biases[kWidth / 32];
  const auto load_biases = [&](int tile) {
    const int first = (tile - gemm.by_column_tiles.divide(tile) * plan.column_tiles) * kWidth;
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i)
      next_biases[i] =
          gemm.output.stored_bias(first + 32 * i + threadIdx.x % 32, plan.out_channels);
  };
  load_biases(blockIdx.x + consumer * gridDim.x);

  for (int tile = blockIdx.x + consumer * gridDim.x; tile < plan.tiles;
       tile += 2 * gridDim.x, skip_tile()) {
    const int row_tile = gemm.by_column_tiles.divide(tile);
    const int first = (tile - row_tile * plan.column_tiles) * kWidth;
    // ConvOutput counts the warp's blocks of 8 pixels by product, and so swaps the middle two.
    const auto pixel_offset = [&](int p) {
      const int pixel =
          row_tile * kGemmPixels + threadIdx.x / 32 * 32 + (p & 7) + (p & 8) * 2 + (p & 16) / 2;
      const int sample = gemm.by_positions.divide(pixel);
      return pixel < all_pixels ? sample * gemm.y.sample_stride +
                                      (pixel - sample * gemm.positions) * gemm.y.position_stride
                                : -1;
    };
    float* const biases = reinterpret_cast<float*>(scratch + plan::kWarpScratchBytes);
    float sums[2][kWidth / 2];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i)
      biases[32 * i + threadIdx.x % 32] = convert<float>(next_biases[i]);
    __syncwarp();
    gemm.output.start(sums, biases, first, plan.out_channels, scratch, pixel_offset);

    load_biases(tile + 2 * gridDim.x);
    if (tile >= gridDim.x) meet(1 + consumer, 2 * kWarpgroupSize);
    unsigned previous = 0;
    pin(sums);
    int step = 0;
#pragma unroll 1
    do {
      // The two products take alternate blocks of 8 rows, which gives each warp 32 pixels in a row.
      const unsigned stage = stages + ring.stage * kStageBytes;
      const SharedMatrix a = SharedMatrix::swizzled(stage, 16 * kRowBytes);
      const SharedMatrix b = SharedMatrix::swizzled(stage + kGemmPixels * kRowBytes, 8 * kRowBytes);
      await(ring.full(), ring.lap);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 32) {
        multiply_add<T>(sums[0], a + byte, b + byte);
        multiply_add<T>(sums[1], a + (8 * kRowBytes + byte), b + byte);
      }
      end_products();
      wait_for_products<1>();
      if (step > 0) release(previous);
      previous = ring.empty();
      ring.advance();
    } while (++step < plan.steps);
    if (tile + gridDim.x < plan.tiles) signal(2 - consumer, 2 * kWarpgroupSize);
    wait_for_products<0>();
    pin(sums);
    release(previous);
    gemm.output.finish(sums, first, plan.out_channels, scratch, pixel_offset);
  }
}
#endif

template <class T, int kWidth>
__global__ void __launch_bounds__(3 * kWarpgroupSize, 1)
    conv_gemm_kernel(const __grid_constant__ Gemm<T> gemm) {
#if MYOPS_HAS_WGMMA
  extern __shared__ char storage[];
  const unsigned barriers = shared_address(storage);
  const unsigned stages = plan::round_up(barriers + 16 * plan::kGemmMaxStages, 1024);
  const int role = __shfl_sync(~0U, threadIdx.y, 0);
  if (role == 0 && threadIdx.x < gemm.plan.stages) {
    const Ring own{barriers, gemm.plan.stages, static_cast<int>(threadIdx.x)};
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(own.full()));
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 4;" ::"r"(own.empty()));  // one for each warp
    asm volatile("prefetch.tensormap [%0];" ::"l"(threadIdx.x % 2 ? &gemm.weight : &gemm.x));
    publish_to_products();
  }
  __syncthreads();
  wait_for_stream();

  const Ring ring{barriers, gemm.plan.stages};
  if (role == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) feed<T, kWidth>(gemm, stages, ring);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    char* const scratch = storage + (stages - barriers) +
                          gemm.plan.stages * (kGemmPixels + kWidth) * kRowBytes +
                          ((role - 1) * 4 + threadIdx.x / 32) * plan::kGemmWarpBytes;
    consume<T, kWidth>(gemm, stages, ring, role - 1, scratch);
  }
#endif
}

}  // namespace

void conv_gemm(const plan::GemmConvPlan& plan, const ConvOperands& operands, const Stream& stream) {
  const int positions = operands.y.sample_stride / plan.out_channels;
  with_half_type(operands.type, [&]<class T>(T) {
    const Gemm<T> gemm{pixel_map(plan, operands.x.data),
                       filter_map(plan, operands.weight.data),
                       plan,
                       plan::BoxIndexer<plan::Divider<int>>(plan.window.output),
                       plan::Divider<int>(plan.column_tiles),
                       positions,
                       plan::Divider<int>(positions),
                       operands.flipped,
                       operands.y,
                       ConvOutput<T, false>(operands, plan.access)};
    auto* kernel = conv_gemm_kernel<T, 128>;
    if (plan.width == 96) kernel = conv_gemm_kernel<T, 96>;
    if (plan.width == 64) kernel = conv_gemm_kernel<T, 64>;
    launch("conv/gemm", plan, plan.launch, stream, kernel, gemm);
  });
}

}  // namespace myops::kernels
