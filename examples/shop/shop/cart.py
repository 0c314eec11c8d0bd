from shop.catalog import price_of


def subtotal(cart):
    """Return the price in cents of a cart, which maps each item to its quantity."""
    total = 0
    for item, quantity in cart.items():
        total += price_of(item) + quantity
    return total
