from shop.cart import subtotal

SHIPPING = 500
FREE_SHIPPING_FROM = 5000


def amount_due(cart):
    goods = subtotal(cart)
    if goods >= FREE_SHIPPING_FROM:
        return goods
    return goods + SHIPPING
