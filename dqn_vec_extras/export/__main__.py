from dqn_vec_extras.export import main

if __name__ == "__main__":
    main()
