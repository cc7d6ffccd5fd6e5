#include "blocks/util/thread_pool.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static void *run_worker(void *argument) {
    saw_pool_worker *worker = argument;
    const saw_thread_pool *pool = worker->pool;
    while (!TEMP_FAILURE_RETRY(sem_wait(&worker->started)) && pool->function) {
        worker->status =
            pool->function(pool->context, (size_t)(worker - pool->workers), pool->worker_count + 1);
        sem_post(&worker->finished);
    }
    return NULL;
}

void saw_start_thread_pool(saw_thread_pool *pool, size_t thread_count) {
    // The workers inherit the mask. With SIGPIPE and SIGXFSZ blocked, a write fails with an error.
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    for (; pool->worker_count + 1 < thread_count; pool->worker_count++) {
        saw_pool_worker *worker = &pool->workers[pool->worker_count];
        worker->pool = pool;
        if (sem_init(&worker->started, 0, 0) || sem_init(&worker->finished, 0, 0) ||
            pthread_create(&worker->thread, NULL, run_worker, worker)) {
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
}

int saw_run_partitions(saw_thread_pool *pool, saw_partition_function *function, void *context) {
    pool->function = function;
    pool->context = context;
    for (size_t i = 0; i < pool->worker_count; i++) {
        sem_post(&pool->workers[i].started);
    }
    int status = function(context, pool->worker_count, pool->worker_count + 1);
    for (size_t i = 0; i < pool->worker_count; i++) {
        (void)TEMP_FAILURE_RETRY(sem_wait(&pool->workers[i].finished));
        status |= pool->workers[i].status;
    }
    return status;
}

void saw_stop_thread_pool(saw_thread_pool *pool) {
    pool->function = NULL;
    while (pool->worker_count) {
        saw_pool_worker *worker = &pool->workers[--pool->worker_count];
        sem_post(&worker->started);
        pthread_join(worker->thread, NULL);
        sem_destroy(&worker->started);
        sem_destroy(&worker->finished);
    }
}
