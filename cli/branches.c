#include "branches.h"

#include <string.h>

enum { GRAPH_WIDTH = 6 };

static void file_under(json_t **lists, const char *id, json_t *value) {
    if (!json_object_get(*lists, id))
        cli_json_set(lists, id, json_array());
    if (json_array_append_new(json_object_get(*lists, id), value) != 0) {
        json_decref(*lists);
        *lists = NULL;
    }
}

static bool note_move(void *context, const sv_move_record *record) {
    json_t **moves = context;
    file_under(moves, record->to,
               json_pack("{ss sI ss sI ss ss}", "kind", record->kind, "time_ms",
                         (json_int_t)record->time_ms, "from", record->from, "from_step",
                         (json_int_t)record->from_step, "what", record->what, "reason",
                         record->reason));
    return *moves != NULL;
}

sv_status cli_branches_read(cli_branches *branches, sv_store *store) {
    branches->tags = json_object();
    branches->moves = json_object();
    sv_tag_info *tags;
    size_t count;
    CLI_TRY(sv_tags_list(store, &tags, &count));
    for (size_t i = 0; i < count; i++)
        file_under(&branches->tags, tags[i].id, json_string(tags[i].name));
    sv_tags_free(tags);
    CLI_TRY(sv_moves_visit(store, note_move, &branches->moves));
    return branches->tags && branches->moves ? SV_OK : cli_fail(SV_ERR_NO_MEMORY, "out of memory");
}

void cli_branches_free(cli_branches *branches) {
    json_decref(branches->tags);
    json_decref(branches->moves);
}

static json_t *list_for(const json_t *lists, const char *id) {
    json_t *list = json_object_get(lists, id);
    return list ? json_incref(list) : json_array();
}

void cli_branches_json(const cli_branches *branches, const char *id, json_t **object) {
    cli_json_set(object, "tags", list_for(branches->tags, id));
    cli_json_set(object, "moves", list_for(branches->moves, id));
}

/* `own` gets the mark, and lanes that lead to `joining` bend into it. */
static void draw(const cli_branches *branches, int own, const char *joining) {
    int width = GRAPH_WIDTH / 2;
    for (int lane = width; lane < CLI_MOST_LANES; lane++)
        width = branches->lanes[lane][0] || lane == own ? lane + 1 : width;
    for (int lane = 0; branches->drawn && lane < width; lane++) {
        const char *next = branches->lanes[lane];
        bool joins = joining && strcmp(next, joining) == 0;
        printf("%c ", lane == own ? '*' : joins ? '/' : next[0] ? '|' : ' ');
    }
}

static int lane_of(const cli_branches *branches, const sv_history_item *item) {
    int vacant = CLI_MOST_LANES - 1;
    if (item->on_line)
        return 0;
    for (int lane = CLI_MOST_LANES - 1; lane > 0; lane--)
        vacant = branches->lanes[lane][0] ? vacant : lane;
    for (int lane = 1; lane < CLI_MOST_LANES; lane++) {
        if (strcmp(branches->lanes[lane], item->summary.id) == 0)
            return lane;
    }
    return vacant;
}

void cli_branches_start_row(cli_branches *branches, const sv_history_item *item) {
    int own = lane_of(branches, item);
    draw(branches, own, item->summary.id);
    for (int lane = 0; lane < CLI_MOST_LANES; lane++) {
        if (strcmp(branches->lanes[lane], item->summary.id) == 0)
            branches->lanes[lane][0] = '\0';
    }
    memcpy(branches->lanes[own], item->summary.parent, SV_ID_TEXT_SIZE);
}

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static void print_move(const json_t *move) {
    printf("  ^ %s from %s at %s", CLI_SAFE(text_of(move, "kind")),
           CLI_SAFE(CLI_NAME(json_integer_value(json_object_get(move, "from_step")),
                             text_of(move, "from"))),
           CLI_TIME(json_integer_value(json_object_get(move, "time_ms"))));
    if (text_of(move, "what")[0])
        printf(": %s", CLI_SAFE(text_of(move, "what")));
    if (text_of(move, "reason")[0])
        printf(". Reason: %s", CLI_SAFE(text_of(move, "reason")));
    putchar('\n');
}

void cli_branches_end_row(const cli_branches *branches, const char *id) {
    const json_t *tags = json_object_get(branches->tags, id);
    const json_t *moves = json_object_get(branches->moves, id);
    for (size_t i = 0; i < json_array_size(tags); i++)
        printf("  [%s]", CLI_SAFE(json_string_value(json_array_get(tags, i))));
    putchar('\n');
    for (size_t i = 0; i < json_array_size(moves); i++) {
        draw(branches, -1, NULL);
        print_move(json_array_get(moves, i));
    }
}
