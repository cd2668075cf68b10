"""moto's server in place of Amazon SQS. It checks signatures, and forgets its queues when it is killed."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from harness.brokers import Broker
from harness.process import unique

REGION = "eu-west-1"
ACCOUNT = "123456789012"


class Sqs(Broker):
    type = "aws-sqs-queue"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.url = f"https://{self.host}:{self.tls_port}"
        options = f"--host {self.host} --port {self.tls_port} --ssl-cert tls.crt --ssl-key tls.key"
        self.command = [sys.executable, "-m", "moto.server", *options.split()]
        # The calls that make the user need no valid signature.
        self.variables = {"INITIAL_NO_AUTH_ACTION_COUNT": "3"}

    def connect(self, service: str, key_id: str, key: str) -> Any:
        login = {"aws_access_key_id": key_id, "aws_secret_access_key": key, "region_name": REGION}
        config = Config(proxies={}, defaults_mode="legacy")
        return boto3.Session(**login).client(service, endpoint_url=self.url, verify=str(self.authority), config=config)

    def wait_ready(self) -> None:
        super().wait_ready()
        iam = self.connect("iam", "setup", "setup")
        iam.create_user(UserName="tester")
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}]}
        iam.put_user_policy(UserName="tester", PolicyName="queues", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="tester")["AccessKey"]
        self.client = self.connect("sqs", key["AccessKeyId"], key["SecretAccessKey"])
        self.secret = {
            "queueURL": self.queue_url("any"),
            "awsEndpoint": self.url,
            "awsRegion": REGION,
            "awsAccessKeyID": key["AccessKeyId"],
            "awsSecretAccessKey": key["SecretAccessKey"],
            "ca": self.authority.read_text(),
            # A message comes twice if moto is late by two thirds of this.
            "visibilityTimeout": "10s",
        }

    def queue_url(self, topic: str) -> str:
        return f"{self.url}/{ACCOUNT}/{topic}"

    def create(self, topics: list[str]) -> None:
        for topic in topics:
            self.client.create_queue(QueueName=topic, Attributes={"FifoQueue": "true"} if ".fifo" in topic else {})

    def send(self, topic: str, bodies: Iterable[str], group: str = "", **fields: Any) -> None:
        for body in bodies:
            order = {"MessageGroupId": group, "MessageDeduplicationId": unique()} if group else {}
            self.client.send_message(QueueUrl=self.queue_url(topic), MessageBody=body, **order, **fields)

    def count(self, topic: str) -> int:
        """Those in flight included."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        counts = self.client.get_queue_attributes(QueueUrl=self.queue_url(topic), AttributeNames=names)["Attributes"]
        return sum(int(counts[name]) for name in names)

    def read(self, topic: str) -> list[str]:
        """Up to ten."""
        url = self.queue_url(topic)
        messages = self.client.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
        for message in messages:
            self.client.change_message_visibility(
                QueueUrl=url, ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=0
            )
        return [message["Body"] for message in messages]
