#include "support/simulated/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/handle.h"

enum { ELEMENTS = 192, BALLAST_BYTES = 66 << 10 };

typedef struct tensors {
    float weight[ELEMENTS], moment[ELEMENTS], frozen[ELEMENTS];
} tensors;

static void hear(void *context, const char *message) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    job_text *heard = context;
    pthread_mutex_lock(&lock);
    if (!heard->text[0])
        (void)snprintf(heard->text, sizeof heard->text, "%s", message);
    pthread_mutex_unlock(&lock);
}

sv_status job_open(const char *location, const sv_group *group, job_text *heard, sv_store **store) {
    sv_options options = {.group = group, .threads = 1, .warn = hear, .context = heard};
    return sv_store_open(location, &options, store);
}

static void fill(tensors *values, uint64_t step) {
    for (uint64_t i = 0, frozen_seed = UINT32_MAX; i < ELEMENTS; i++) {
        values->weight[i] = random_normal(&step);
        values->moment[i] = values->weight[i] / 3;
        values->frozen[i] = random_normal(&frozen_seed);
    }
}

/* Ranks share out the weight and its moment, and all hold the frozen tensor. */
static sv_status add_tensors(sv_state *state, tensors *values, const sv_group *group) {
    const uint64_t shape = ELEMENTS, count = ELEMENTS / group->size, first = group->rank * count;
    const sv_region own = {.offset = &first, .extent = &count};
    const sv_shard shards[] = {
        {.tensor = {"weight", SV_F32, 1, &shape, .role = SV_ROLE_WEIGHT},
         .region = own,
         .data = values->weight + first},
        {.tensor = {"moment", SV_F32, 1, &shape, .role = SV_ROLE_MOMENT1, .parameter = "weight"},
         .region = own,
         .data = values->moment + first},
        {.tensor = {"frozen", SV_F32, 1, &shape, .role = SV_ROLE_BUFFER}, .data = values->frozen}};
    return sv_state_add(state, shards, SV_COUNT_OF(shards));
}

static sv_status add_ballast(sv_state *state, uint64_t step) {
    static uint8_t ballast[BALLAST_BYTES];
    random_bytes(&step, ballast, sizeof ballast);
    sv_tensor tensor = {"ballast", SV_U8, 1, .shape = &(uint64_t){BALLAST_BYTES}};
    return sv_state_add(state, &(sv_shard){.tensor = tensor, .data = ballast}, 1);
}

static sv_status save_in_background(sv_store *store, int64_t step, sv_state *state) {
    sv_pending *pending;
    SV_TRY(sv_save_async(store, step, state, &pending));
    sv_status status = sv_pending_wait(pending, NULL);
    sv_pending_free(pending);
    return status;
}

sv_status job_save(sv_store *store, int64_t step, bool in_background) {
    tensors values;
    fill(&values, (uint64_t)step);
    sv_state *state;
    SV_TRY(sv_state_new(&state));
    sv_status status = add_tensors(state, &values, store->options.group);
    if (status == SV_OK && step >= JOB_HEAVY_STEP)
        status = add_ballast(state, (uint64_t)step);
    if (status == SV_OK)
        status = sv_state_set_metric(state, "loss", 1 / (double)step);
    if (status == SV_OK)
        status = sv_state_set_int(state, "position", step);
    if (status == SV_OK)
        status = in_background ? save_in_background(store, step, state)
                               : sv_save(store, step, state, NULL);
    sv_state_free(state);
    return status;
}

static sv_status check_values(const sv_checkpoint *checkpoint, const tensors *values,
                              job_text *found) {
    int64_t step = sv_checkpoint_summary(checkpoint)->step, position;
    tensors expected;
    fill(&expected, (uint64_t)step);
    bool was_reset = values->moment[0] == 0;
    if (was_reset)
        memset(expected.moment, 0, sizeof expected.moment);
    SV_TRY(sv_checkpoint_get_int(checkpoint, "position", &position));
    if (position != step ||
        memcmp((const uint8_t *)values, (const uint8_t *)&expected, sizeof expected) != 0)
        return sv_fail(SV_ERR_MISMATCH, "step %" PRId64 " loaded with WRONG BYTES", step);
    (void)snprintf(found->text, sizeof found->text, "%" PRId64 "%s", step, was_reset ? "r" : "");
    return SV_OK;
}

sv_status job_load(sv_store *store, const char *ref, job_text *found) {
    tensors values;
    memset(&values, 0xff, sizeof values);
    found->text[0] = '\0';
    sv_state *state;
    sv_checkpoint *checkpoint = NULL;
    sv_directives *directives = NULL;
    SV_TRY(sv_state_new(&state));
    sv_status status = add_tensors(state, &values, store->options.group);
    if (status == SV_OK)
        status = ref ? sv_load(store, ref, state, SV_LOAD_PARTIAL, &checkpoint)
                     : sv_resume_directed(store, state, SV_LOAD_PARTIAL, &checkpoint, &directives);
    if (checkpoint)
        status = check_values(checkpoint, &values, found);
    sv_directives_free(directives);
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    return status;
}

#define ADD_WORD(out, format, ...)                                                                 \
    (void)snprintf(strchr(out, 0), sizeof(out) - strlen(out), "%s" format, *(out) ? " " : "",      \
                   __VA_ARGS__)

static sv_status describe_checkpoints(sv_store *store, sv_history *history, job_text *found) {
    for (bool resumed = false;;) {
        const sv_history_item *item;
        SV_TRY(sv_history_next(history, &item));
        if (!item)
            return SV_OK;
        char ref[1 + SV_ID_TEXT_SIZE];
        (void)snprintf(ref, sizeof ref, "@%s", item->summary.id);
        job_text word;
        sv_status status = job_load(store, item->on_line && !resumed ? NULL : ref, &word);
        if (status != SV_OK && (status != SV_ERR_CORRUPT || !resumed))
            return status;
        resumed |= item->on_line;
        ADD_WORD(found->text, "%s%.20s%s", item->on_line ? "" : "(",
                 status == SV_OK ? word.text : "?", item->on_line ? "" : ")");
    }
}

sv_status job_describe(sv_store *store, job_text *found) {
    found->text[0] = '\0';
    sv_history *history;
    SV_TRY(sv_history_open(store, true, &history));
    sv_status status = describe_checkpoints(store, history, found);
    sv_history_free(history);
    SV_TRY(status);
    if (!found->text[0])
        return job_load(store, NULL, found);
    sv_tag_info *tags;
    size_t count;
    SV_TRY(sv_tags_list(store, &tags, &count));
    for (size_t i = 0; i < count; i++)
        ADD_WORD(found->text, "%s=%" PRId64, tags[i].name, tags[i].step);
    sv_tags_free(tags);
    return SV_OK;
}
