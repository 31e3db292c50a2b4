"""Every field that shardmq leaves out of an answer, adds to it or fills otherwise.

Each table goes by the first segment of the path, or by the last where that is `connections` or
`channels`. A name stands for all that is under it too, and `*` for any text.
"""

# What describes an Erlang process, and who last changed a thing.
PROCESS = "garbage_collection reductions* idle_since user_who_performed_action"

LEFT_OUT = {
    "feature-flags": "callbacks experiment_level require_level",
    "overview": """crypto_lib_version sample_retention_policies listeners.socket_opts
        message_stats.disk_*""",
    "nodes": """auth_mechanisms config_files contexts crypto_lib_version log_files net_ticktime
        context_switches* gc_* io_* metrics_gc_queue_length mnesia_* msg_store_* queue_index_*
        ra_open_file_metrics sockets_total *_details""",
    "exchanges": PROCESS,
    "queues": f"""{PROCESS} consumer_capacity consumer_utilisation head_message_timestamp
        internal_owner memory storage_version *_paged_out *_persistent *_ram""",
    "connections": f"{PROCESS} send_pend",
    "channels": f"{PROCESS} cached_segments pending_raft_commands",
}

ADDED = {
    "overview": "shardmq_version auth_backends",
    "whoami": "auth_backend",
    "nodes": "shardmq_version mem_resident",
    # RabbitMQ has these only once there has been traffic.
    "vhosts": "message* recv_oct* send_oct*",
    "exchanges": "effective_policy_definition operator_policy",
    "queues": "shard",
    "connections": "shard auth_backend",
    "channels": "shard global_prefetch_count",
}

# Their values, and their types, are not compared.
OTHERWISE = {
    "vhosts": "cluster_state",
    # Without TLS these are null. RabbitMQ has null in a list, and "" for a single connection.
    "connections": "ssl_* peer_cert_*",
    # The items of an export come in another order. The migration compares them all.
    "definitions": "*.arguments policies.definition parameters.value",
}
