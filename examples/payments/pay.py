"""Announces a payment once, for every notifier."""

import argparse
from uuid import uuid4

from common import PERSISTENT_JSON, connect
from payments.events import EXCHANGE, Payment, declare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("customer")
parser.add_argument("cents", type=int)
options = parser.parse_args()
payment = Payment(id=uuid4(), customer=options.customer, cents=options.cents)

with connect() as channel:
    declare(channel)
    channel.basic_publish(EXCHANGE, "", payment.model_dump_json(), PERSISTENT_JSON, mandatory=True)
    print(f"announced payment {payment.id}")
