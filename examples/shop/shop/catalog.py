PRICES_IN_CENTS = {"tea": 450, "mug": 1200, "kettle": 3500}


def price_of(item):
    return PRICES_IN_CENTS[item]
