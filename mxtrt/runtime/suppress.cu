// Greedy suppression. mxtrt/export/primitives.py defines the meaning.
//
// One block of 32 warps for each row takes 32 boxes at a time. Warp w tests box w against every box
// kept so far and against the earlier ones of its 32; then one warp settles the 32 in order.

constexpr int NO_BOX = -2147483647 - 1;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ float area(float left, float top, float right, float bottom) {
    return fmaxf(right - left, 0.0f) * fmaxf(bottom - top, 0.0f);
}

__device__ bool collide(float4 a, float4 b, float threshold) {
    float common = area(fmaxf(a.x, b.x), fmaxf(a.y, b.y), fminf(a.z, b.z), fminf(a.w, b.w));
    return common / (area(a.x, a.y, a.z, a.w) + area(b.x, b.y, b.z, b.w) - common) > threshold;
}

extern "C" __global__ void __launch_bounds__(1024) suppress(
    const float4* boxes, const int* groups, int length, float threshold, int count, int* order) {
    __shared__ unsigned rivals[32];  // for each box, the earlier ones of the 32 that would remove it
    __shared__ bool hopeful[32];
    __shared__ unsigned winners;
    boxes += size_t(blockIdx.x) * length;
    groups += size_t(blockIdx.x) * length;
    order += size_t(blockIdx.x) * count;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, kept = 0;

    for (int start = 0; start < length && kept < count; start += 32) {
        int group = start + warp < length ? groups[start + warp] : NO_BOX;
        bool beaten = group == NO_BOX, rival = false;
        if (!beaten) {
            float4 box = boxes[start + warp];
            auto removes = [&](int other) {
                return groups[other] == group && collide(boxes[other], box, threshold);
            };
            rival = lane < warp && removes(start + lane);
            for (int i = lane; i < kept && !beaten; i += 32) beaten = removes(order[i]);
        }
        unsigned beaten_by = __ballot_sync(ALL_LANES, beaten);
        unsigned mask = __ballot_sync(ALL_LANES, rival);
        if (lane == 0) rivals[warp] = mask, hopeful[warp] = beaten_by == 0;
        __syncthreads();

        if (warp == 0) {
            unsigned hopefuls = __ballot_sync(ALL_LANES, hopeful[lane]), won = 0;
#pragma unroll
            for (int i = 0; i < 32; ++i)
                if (!(rivals[i] & won)) won |= hopefuls & 1u << i;
            int place = kept + __popc(won & ((1u << lane) - 1));
            if (won >> lane & 1 && place < count) order[place] = start + lane;
            if (lane == 0) winners = won;
        }
        __syncthreads();
        kept += __popc(winners);
    }
    for (int i = kept + threadIdx.x; i < count; i += blockDim.x) order[i] = -1;
}
