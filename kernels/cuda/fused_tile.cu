// Passes the fold's rows to the threads that transform them, through a tile in shared memory. In a
// cluster each block folds a subset of the branches and transforms a subset of the rows, so it
// writes its sums to the other blocks' tiles.

constexpr int TILE_ROWS = GROUP_COUNT * ROWS_PER_ITERATION / CLUSTER_SIZE;

#if CLUSTER_SIZE == 1

SAW_INLINE uint32_t get_cluster_rank() {
    return 0;
}

SAW_INLINE void init_tile(uint64_t *) {
    __syncthreads();
}

SAW_INLINE void release_tile() {
}

SAW_INLINE void wait_for_free_tile() {
    __syncthreads();
}

SAW_INLINE void send_sums(saw_cf32 *to, uint64_t *, const saw_cf32 *sums) {
#pragma unroll
    for (int row = 0; row < ROWS_PER_ITERATION; row++) {
        to[row * PITCH] = sums[row];
    }
}

SAW_INLINE void wait_for_full_tile(uint64_t *, uint32_t) {
    __syncthreads();
}

SAW_INLINE void finish_tile() {
}

#else

SAW_INLINE uint32_t get_cluster_rank() {
    return blockIdx.x % CLUSTER_SIZE;
}

SAW_INLINE uint32_t map_to_cluster_address(const void *shared, uint32_t rank) {
    uint32_t address;
    asm volatile("mapa.shared::cluster.u32 %0, %1, %2;"
                 : "=r"(address)
                 : "r"((uint32_t)__cvta_generic_to_shared(shared)), "r"(rank));
    return address;
}

SAW_INLINE void release_tile() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

SAW_INLINE void wait_for_free_tile() {
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

SAW_INLINE void init_tile(uint64_t *arrival_barrier) {
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(
                         (uint32_t)__cvta_generic_to_shared(arrival_barrier)),
                     "r"(1)
                     : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    release_tile();
}

// Each store adds its bytes to the transaction count of the receiver's barrier, so no fence is
// needed.
SAW_INLINE void send_sums(saw_cf32 *to, uint64_t *arrival_barrier, const saw_cf32 *sums) {
#pragma unroll
    for (int rank = 0; rank < CLUSTER_SIZE; rank++) {
        const uint32_t first = map_to_cluster_address(to, rank);
        const uint32_t barrier = map_to_cluster_address(arrival_barrier, rank);
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++) {
            const saw_cf32 sum = sums[rank * TILE_ROWS + row];
            asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], "
                         "{%1, %2}, [%3];" ::"r"(first + row * PITCH * 8),
                         "f"(sum.re), "f"(sum.im), "r"(barrier)
                         : "memory");
        }
    }
}

SAW_INLINE void wait_for_full_tile(uint64_t *arrival_barrier, uint32_t iteration) {
    const uint32_t barrier = __cvta_generic_to_shared(arrival_barrier);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(TILE_ROWS * SIZE * 8)
                     : "memory");
    }
    for (uint32_t is_full = 0; !is_full;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(is_full)
                     : "r"(barrier), "r"(iteration & 1)
                     : "memory");
    }
    __syncwarp();
}

// No block may exit while another can still write to its shared memory.
SAW_INLINE void finish_tile() {
    wait_for_free_tile();
}

#endif
