"""Which of a bucket's events go to which webhook."""

import uuid

from crushstore.feed.events import Rule
from crushstore.feed.notifications import ARN_PREFIX, rules_of, set_rules
from gateway.http import Response
from gateway.s3.body.payload import read_xml
from gateway.s3.documents import Node, branch, leaf, leaves, xml_response
from gateway.s3.errors import S3Error, not_implemented
from gateway.s3.request import S3Request

_ROOT, _QUEUE = "NotificationConfiguration", "QueueConfiguration"
_OTHERS = ("TopicConfiguration", "CloudFunctionConfiguration", "EventBridgeConfiguration")


def _filters(node: Node | None) -> dict[str, str]:
    key = node and node.only("S3Key").optional("S3Key")
    rules = [rule.only("Name", "Value") for rule in key.only("FilterRule").all("FilterRule")] if key else []
    filters = {rule.child("Name").value.strip().lower(): rule.text("Value") or "" for rule in rules}
    if len(filters) < len(rules) or filters.keys() - {"prefix", "suffix"}:
        raise S3Error("InvalidArgument", "A filter has at most one rule named prefix, and one named suffix.")
    return filters


def _rule(node: Node) -> Rule:
    arn = node.only("Id", "Queue", "Event", "Filter").child("Queue").value.strip()
    if not arn.startswith(ARN_PREFIX):
        raise S3Error("InvalidArgument", f"A queue is one of the operator's webhooks, written as {ARN_PREFIX}NAME.")
    events = tuple(text.strip() for text in node.texts("Event"))
    filters = _filters(node.optional("Filter"))
    return Rule(node.text("Id") or str(uuid.uuid4()), arn.removeprefix(ARN_PREFIX), events, **filters)


async def put_bucket_notification_configuration(request: S3Request) -> Response:
    bucket = await request.settled_bucket("s3:PutBucketNotification")
    root = (await read_xml(request, _ROOT)).only(_QUEUE, *_OTHERS)
    for name in set(root.names) - {_QUEUE}:
        raise not_implemented(f"{name}, in place of {_QUEUE},")
    await set_rules(request.service.namespace, bucket, [_rule(node) for node in root.all(_QUEUE)])
    return Response()


def _document(rule: Rule) -> str:
    pairs = ("Prefix", rule.prefix), ("Suffix", rule.suffix)
    filters = [branch("FilterRule", leaves(Name=name, Value=value)) for name, value in pairs if value]
    events = (leaf("Event", event) for event in rule.events)
    rest = branch("Filter", branch("S3Key", *filters)) if filters else ""
    return branch(_QUEUE, leaves(Id=rule.id, Queue=ARN_PREFIX + rule.webhook), *events, rest)


async def get_bucket_notification_configuration(request: S3Request) -> Response:
    return xml_response(
        _ROOT, *map(_document, await rules_of(await request.settled_bucket("s3:GetBucketNotification")))
    )
