"""Real brokers on the test cluster's node. Each needs a password, and keeps its data when it is killed."""

import asyncio
import os
import signal
import socket
import ssl
from collections.abc import Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import Any

import confluent_kafka
import confluent_kafka.admin
import nats
import pika
import redis

from harness import node
from harness.process import Background, free_port, run, unique
from harness.tls import certify
from harness.wait import eventually

PASSWORD = "broker-password"


class Broker:
    type: str
    # What a trigger needs in its Secret. Each is reached through TLS.
    secret: dict[str, str]

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory, self.host = directory, node.address()
        self.authority = certify(directory, self.host)
        self.port, self.tls_port = free_port(), free_port()
        self.command: list[object] = []
        self.variables: Mapping[str, str] = {}

    def start(self) -> None:
        self.server = Background(*self.command, cwd=self.directory, env=self.variables)

    def wait_ready(self) -> None:
        def listens() -> bool:
            if self.server.process.poll() is not None:
                raise RuntimeError(f"{self.type} exited:\n{self.server.output}")
            socket.create_connection((self.host, self.tls_port), 5).close()
            return True

        eventually(listens)

    def kill(self) -> None:
        os.killpg(self.server.process.pid, signal.SIGKILL)
        self.server.close()

    def topics(self, *roles: str) -> list[str]:
        names = [unique(role) for role in roles]
        self.create(names)
        return names

    def create(self, topics: list[str]) -> None:
        pass

    def unusable_topic(self, role: str) -> str:
        """A topic that refuses messages until `mend` is called."""
        return unique(role)

    def mend(self, topic: str) -> None:
        self.create([topic])

    def send(self, topic: str, bodies: Iterable[str]) -> None:
        raise NotImplementedError

    def count(self, topic: str) -> int:
        return len(self.read(topic))

    def read(self, topic: str) -> list[str]:
        """All that the topic holds, which stays there."""
        raise NotImplementedError


class Redis(Broker):
    type = "redis"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        tls = f"--tls-port {self.tls_port} --tls-cert-file tls.crt --tls-key-file tls.key --tls-auth-clients no"
        store = "--appendonly yes --appendfsync no"
        self.command = [
            *f"redis-server --bind {self.host} --port {self.port} --requirepass {PASSWORD} {tls} {store}".split()
        ]
        address = f"{self.host}:{self.tls_port}"
        self.secret = {"address": address, "password": PASSWORD, "enableTLS": "true", "ca": self.authority.read_text()}
        self.client: Any = redis.Redis(self.host, self.port, password=PASSWORD, decode_responses=True)

    def unusable_topic(self, role: str) -> str:
        """A list is made by its first message, unless its key holds something else."""
        topic = unique(role)
        self.client.set(topic, "not a list")
        return topic

    def mend(self, topic: str) -> None:
        self.client.delete(topic)

    def send(self, topic: str, bodies: Iterable[str]) -> None:
        self.client.rpush(topic, *bodies)

    def count(self, topic: str) -> int:
        return int(self.client.llen(topic))

    def read(self, topic: str) -> list[str]:
        return list(self.client.lrange(topic, 0, -1))


class Nats(Broker):
    type = "nats-jetstream"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        options = f"--addr {self.host} --port {self.tls_port} --user tester --pass {PASSWORD}"
        self.command = [
            *f"nats-server --jetstream --store_dir . {options} --tls --tlscert tls.crt --tlskey tls.key".split()
        ]
        self.url = f"tls://tester:{PASSWORD}@{self.host}:{self.tls_port}"
        self.secret = {"natsServer": self.url, "ca": self.authority.read_text(), "ackwait": "3s"}

    def jetstream(self, work: Callable[[Any], Coroutine[Any, Any, Any]]) -> Any:
        async def connected() -> Any:
            client = await nats.connect(self.url, tls=ssl.create_default_context(cafile=self.authority))
            try:
                return await work(client.jetstream(timeout=30))
            finally:
                await client.close()

        return asyncio.run(connected())

    def create(self, topics: list[str]) -> None:
        for topic in topics:
            self.jetstream(lambda streams, topic=topic: streams.add_stream(name=topic, subjects=[topic]))

    def send(self, topic: str, bodies: Iterable[str]) -> None:
        async def publish(streams: Any) -> None:
            await asyncio.gather(*[await streams.publish_async(topic, body.encode()) for body in bodies])

        self.jetstream(publish)

    def count(self, topic: str) -> int:
        return int(self.jetstream(lambda streams: streams.stream_info(topic)).state.messages)

    def read(self, topic: str) -> list[str]:
        async def collect(streams: Any) -> list[str]:
            count = (await streams.stream_info(topic)).state.messages
            subscription = await streams.subscribe(topic, ordered_consumer=True)
            return [(await subscription.next_msg(30)).data.decode() for _ in range(count)]

        return list(self.jetstream(collect))


class RabbitMq(Broker):
    type = "rabbitmq"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        (directory / "plugins").write_text("[].")
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {self.host}:{self.port}\nlisteners.ssl.1 = {self.host}:{self.tls_port}\n"
            f"ssl_options.certfile = {directory}/tls.crt\nssl_options.keyfile = {directory}/tls.key\n"
            f"default_user = tester\ndefault_pass = {PASSWORD}\n"
            # As Kafka's and NATS's default.
            f"max_message_size = {2**20}\n"
        )
        paths = {
            "MNESIA_BASE": "data",
            "LOG_BASE": "log",
            "CONFIG_FILE": "rabbitmq.conf",
            "ENABLED_PLUGINS_FILE": "plugins",
        }
        self.variables = {
            **{f"RABBITMQ_{name}": str(directory / path) for name, path in paths.items()},
            "RABBITMQ_NODENAME": f"{unique()}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            # Its schedulers would spin on a small machine's cores.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "HOME": str(directory),
        }
        self.command = ["/usr/lib/rabbitmq/bin/rabbitmq-server"]
        self.secret = {
            "host": f"amqps://tester:{PASSWORD}@{self.host}:{self.tls_port}/",
            "ca": self.authority.read_text(),
        }

    def wait_ready(self) -> None:
        super().wait_ready()
        eventually(lambda: self.connect().close() or True)

    def connect(self) -> Any:
        try:
            return pika.BlockingConnection(pika.URLParameters(f"amqp://tester:{PASSWORD}@{self.host}:{self.port}"))
        except pika.exceptions.AMQPError as error:
            raise OSError(error) from error

    def create(self, topics: list[str], arguments: Mapping[str, object] | None = None) -> None:
        with self.connect() as connection:
            for topic in topics:
                connection.channel().queue_declare(topic, durable=True, arguments=arguments)

    def close_connections(self) -> None:
        run("/usr/lib/rabbitmq/bin/rabbitmqctl", "close_all_connections", "a test", env=self.variables)

    def send(self, topic: str, bodies: Iterable[str]) -> None:
        with self.connect() as connection:
            channel = connection.channel()
            channel.tx_select()
            for body in bodies:
                channel.basic_publish("", topic, body, pika.BasicProperties(delivery_mode=2))
            channel.tx_commit()

    def count(self, topic: str) -> int:
        with self.connect() as connection:
            return int(connection.channel().queue_declare(topic, passive=True).method.message_count)

    def read(self, topic: str) -> list[str]:
        count = self.count(topic)
        with self.connect() as connection:
            deliveries = connection.channel().consume(topic)
            return [next(deliveries)[2].decode() for _ in range(count)]


class Kafka(Broker):
    """Its plain port is the one that the chart's `kafka.brokers` names. A body's key is what precedes its colon."""

    type = "kafka"
    PARTITIONS = 8

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.port, controller = 9092, free_port()
        (directory / "tls.pem").write_text((directory / "tls.key").read_text() + (directory / "tls.crt").read_text())
        listeners = f"PLAINTEXT://{self.host}:{self.port},SASL_SSL://{self.host}:{self.tls_port}"
        security = "org.apache.kafka.common.security"
        (directory / "server.properties").write_text(f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            listeners={listeners},CONTROLLER://127.0.0.1:{controller}
            advertised.listeners={listeners}
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location=tls.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required \\
                user_tester="{PASSWORD}";
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            log.dirs=data
            auto.create.topics.enable=false
            log.cleaner.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            group.initial.rebalance.delay.ms=0
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=4000
        """)
        java = [
            "java",
            "-Xmx400m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{os.environ['MEITNER_TEST_KAFKA']}/*",
        ]
        options = [
            "--cluster-id=meitner-test-cluster-0",
            f"--add-scram=SCRAM-SHA-512=[name=tester,password={PASSWORD}]",
        ]
        run(*java, "kafka.tools.StorageTool", "format", "--config=server.properties", *options, cwd=directory)
        self.command = [*java, "kafka.Kafka", "server.properties"]
        self.config = {"bootstrap.servers": f"{self.host}:{self.port}", "log_level": 0}
        self.secret = {
            "bootstrapServers": f"{self.host}:{self.tls_port}",
            "offsetResetPolicy": "earliest",
            "tls": "enable",
            "ca": self.authority.read_text(),
            "sasl": "scram_sha512",
            "username": "tester",
            "password": PASSWORD + "\n",
        }

    def create(self, topics: list[str]) -> None:
        admin = confluent_kafka.admin.AdminClient(self.config)
        for created in admin.create_topics(
            [confluent_kafka.admin.NewTopic(it, self.PARTITIONS) for it in topics]
        ).values():
            created.result()

    def send(self, topic: str, bodies: Iterable[str], headers: Any = None) -> None:
        producer = confluent_kafka.Producer({**self.config, "enable.idempotence": True, "compression.type": "zstd"})
        for body in bodies:
            producer.produce(topic, body, body.split(":")[0], headers=headers)
        assert producer.flush(60) == 0

    def records(self, topic: str, only_count: bool = False) -> list[Any]:
        consumer = confluent_kafka.Consumer({**self.config, "group.id": "reader", "enable.auto.commit": False})
        try:
            partitions = [confluent_kafka.TopicPartition(topic, number, 0) for number in range(self.PARTITIONS)]
            count = sum(consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions)
            if only_count or not count:
                return [None] * count
            consumer.assign(partitions)
            return list(consumer.consume(count, 60))
        except confluent_kafka.KafkaException as error:
            raise OSError(error) from error
        finally:
            consumer.close()

    def count(self, topic: str) -> int:
        return len(self.records(topic, only_count=True))

    def read(self, topic: str) -> list[str]:
        return [record.value().decode() for record in self.records(topic)]
