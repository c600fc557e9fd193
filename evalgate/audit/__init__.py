"""`evalgate audit`: would the gate notice if the plugin broke?"""
